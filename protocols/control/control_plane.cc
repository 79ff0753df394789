#include "protocols/control/control_plane.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/random.h"

namespace weft::control {

namespace {

// Packets whose send fails are retransmitted at once, up to this many per peer and liveness round.
// The rest wait until the path has answered a probe.
constexpr uint32_t kMaxFastRetransmits = 32;
// After a write error, a path takes no writes for this long times 2^failures: 10 to 640 ms.
constexpr Duration kWriteBackoffBase = std::chrono::milliseconds(5);
constexpr uint8_t kMaxBackoffDoublings = 7;

}  // namespace

absl::StatusOr<std::unique_ptr<ControlPlane>> ControlPlane::Create(const fabric::Rails& rails,
                                                                   Options options,
                                                                   WorkerStats& stats, Log& log) {
  size_t& packet_size = options.limits.packet_size;
  for (const auto& rail : rails) packet_size = std::min(packet_size, rail->control().MaxSendSize());
  packet_size = std::clamp(packet_size, kMinPacketSize, kMaxPacketSize);
  auto control_plane = absl::WrapUnique(new ControlPlane(rails, std::move(options), stats, log));
  Hub& hub = control_plane->hub_;
  for (const auto& rail : rails) {
    const auto index = static_cast<uint8_t>(hub.endpoints.size());
    WEFT_ASSIGN_OR_RETURN(auto endpoint, ControlEndpoint::Create(*rail, index, hub.options.limits,
                                                                 *control_plane, stats, log));
    hub.endpoints.push_back(std::move(endpoint));
  }
  return control_plane;
}

ControlPlane::ControlPlane(const fabric::Rails& rails, Options options, WorkerStats& stats,
                           Log& log)
    : hub_{*this, rails, std::move(options), log, stats, WorkerId{RandomU64()}} {
  stats.OnOpened(hub_.id);
}

std::vector<std::string> ControlPlane::ControlAddresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(hub_.rails.size());
  for (const auto& rail : hub_.rails)
    addresses.push_back(rail->control().av().local_address().bytes);
  return addresses;
}

bool ControlPlane::UsesRail(size_t rail) const {
  const auto uses_rail = [rail](const Path* path) { return path->rails.local == rail; };
  return std::ranges::any_of(hub_.peers, [&](const auto& entry) {
    return !entry.second->failure && std::ranges::any_of(entry.second->active_paths, uses_rail);
  });
}

std::shared_ptr<Peer> ControlPlane::Connect(const ConnectHandle& handle) {
  auto peer =
      GetOrCreatePeer(handle.worker_id, std::min(handle.versions.newest, kWireVersions.newest));
  if (peer->name.empty()) {
    peer->name = hub_.rails.front()->control().av().Describe({handle.addresses.front()});
  }
  if (const auto status = path_selector_.Connect(*peer, handle.addresses, handle.conn_id);
      !status.ok()) {
    MarkPeerLost(*peer, {status, Clock::now()});
  }
  has_deferred_work_ |= prober_.busy();
  return peer;
}

const PeerFailure& ControlPlane::FailPeer(Peer& peer, const absl::Status& cause,
                                          Instant silent_since) {
  if (!peer.failure && peer.control_path != nullptr) {
    prober_.SendReply(peer, *peer.control_path);
    has_deferred_work_ = true;
  }
  return MarkPeerLost(peer, {PeerLostError(cause), silent_since});
}

void ControlPlane::Tick(Instant now) {
  if (disconnected_ || !monitor_.Tick(now)) return;
  for (const auto& endpoint : hub_.endpoints) endpoint->CloseUnusedAuxEndpoints();
  has_deferred_work_ = true;
}

void ControlPlane::OnUnconfirmedWrite(Peer& peer, Path& path, Epoch epoch,
                                      const absl::Status& error) {
  // If that endpoint is already being reset, the reset may have caused the error, which then says
  // nothing about the path.
  if (!endpoint_reset_.RequestRemoteReset(peer, {path.rails.remote, epoch}) || error.ok()) return;
  peer.last_error = error;
  PathWriteStats& write_stats = path.write_stats;
  write_stats.failures = std::min<uint8_t>(write_stats.failures + 1, kMaxBackoffDoublings);
  write_stats.retry_at = Clock::now() + kWriteBackoffBase * (1 << write_stats.failures);
}

void ControlPlane::AbandonStuckWrites(Peer& peer) {
  for (const auto& path : peer.paths) {
    if (!(path->down() || peer.failure) || path->write_stats.posted == 0 ||
        path->write_stats.abandoned)
      continue;
    endpoint_reset_.AbandonWrites(peer, *path);
    has_deferred_work_ = true;
  }
}

void ControlPlane::SendNow(Peer& peer) {
  if (!SendPendingTo(peer)) {
    ScheduleSend(peer);
  } else if (!send_list_.empty() && send_list_.back() == &peer) {
    peer.in_send_list = false;
    send_list_.pop_back();
  }
}

void ControlPlane::SendPending() {
  if (has_deferred_work_) RunDeferred();
  // By index, since failing a peer may append to the list.
  for (size_t i = 0; i < send_list_.size();) {
    if (!SendPendingTo(*send_list_[i])) {
      ++i;
      continue;
    }
    send_list_[i]->in_send_list = false;
    send_list_[i] = send_list_.back();
    send_list_.pop_back();
  }
}

void ControlPlane::AddToAckList(Peer& peer) {
  Monitor(peer);
  peer.sends_tracked = true;
  if (!std::exchange(peer.delivery_ack.listed, true)) ack_list_.push_back(peer.id);
}

void ControlPlane::RequestDeliveryAck(Peer& peer, Instant now) {
  DeliveryAck& ack = peer.delivery_ack;
  if (ack.pending_requests++ == 0) ack.awaited_since = now;
  ack.requested = ack.sends;
  ack.request_on_disconnect = false;
  Send(peer, {.type = RecordType::kAckRequest, .value = ack.requested});
}

void ControlPlane::RequestDeliveryAcks(Instant now) {
  for (const WorkerId id : ack_list_) {
    const auto known = hub_.peers.find(id);
    if (known == hub_.peers.end()) continue;
    Peer& peer = *known->second;
    peer.delivery_ack.listed = peer.sends_tracked = false;
    if (peer.delivery_ack.requested != peer.delivery_ack.sends) RequestDeliveryAck(peer, now);
  }
  ack_list_.clear();
}

void ControlPlane::RequestFinalAcks(Instant now) {
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->delivery_ack.request_on_disconnect) RequestDeliveryAck(*peer, now);
  }
}

bool ControlPlane::RequireDeliveryAcks() {
  bool any = false;
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->failure || !peer->delivery_ack.has_unacked()) continue;
    any = peer->delivery_ack.required = true;
    Monitor(*peer);
  }
  return any;
}

// A peer that has disconnected needs no more messages, and has already been removed from `peers`.
void ControlPlane::ReportUndelivered(bool aborting) {
  for (const auto& [id, peer] : hub_.peers) {
    DeliveryAck& ack = peer->delivery_ack;
    if (aborting && !peer->failure && ack.has_unacked()) ReportUnacked(*peer);
    if (!peer->failure || ack.acked == ack.sends) continue;
    const uint32_t sends = ack.sends - std::exchange(ack.acked, ack.sends);
    hub_.log.WarnToStderr(
        absl::StrCat(sends == 1 ? "the last send" : absl::StrCat("the last ", sends, " sends"),
                     " to ", peer->name, " over ", hub_.options.device_name,
                     " may not have been delivered: ", peer->failure->status.message()));
  }
}

void ControlPlane::ReportUnacked(const Peer& peer) {
  hub_.log.WarnToStderrOnce(
      absl::StrCat("aborting, though ", peer.name, " has not confirmed the last sends"));
}

std::optional<Instant> ControlPlane::AckWaitStart(const Peer& peer) {
  if (peer.failure || peer.delivery_ack.pending_requests == 0) return std::nullopt;
  return peer.delivery_ack.awaited_since;
}

std::optional<Instant> ControlPlane::LatestAckWaitStart() const {
  std::optional<Instant> latest;
  for (const auto& [id, peer] : hub_.peers) latest = std::max(latest, AckWaitStart(*peer));
  return latest;
}

void ControlPlane::SendDisconnect(bool writes_ended) {
  for (const auto& [id, peer] : hub_.peers) {
    // A peer that has sent only a hello must be told too, or its connect would keep waiting.
    if (peer->control_path == nullptr) peer->control_path = peer->FindResolvedPath();
    if (id == hub_.id || peer->control_path == nullptr) continue;
    Send(*peer, {.type = RecordType::kDisconnect, .value = writes_ended});
  }
  disconnected_ = true;
}

bool ControlPlane::drained() const {
  const auto backlogged = [](const auto& entry) {
    const Peer& peer = *entry.second;
    return !peer.failure && peer.control_path != nullptr &&
           (peer.channel.backlogged() || peer.channel.packet_due());
  };
  return std::ranges::none_of(hub_.peers, backlogged) &&
         std::ranges::none_of(hub_.endpoints, &ControlEndpoint::sending_records);
}

[[gnu::always_inline]] inline bool ControlPlane::OnRecords(Peer& peer, RailPair rails,
                                                           const ReliableChannel::Packet& packet) {
  if (peer.failure) return true;
  if (peer.control_path == nullptr) [[unlikely]] {
    Path* path = peer.FindPath(rails);
    if (path == nullptr) return false;
    // The data address is missing only if this is a kDisconnect that has overtaken the hello-ack.
    if (path->data) path_selector_.AdoptPath(peer, *path);
    has_deferred_work_ = true;
  }
  peer.heard = true;
  Monitor(peer);
  const bool valid = peer.channel.Receive(packet, [this, &peer](const Record& record) {
    if (peer.failure) return;
    record.type < RecordType::kConnect ? OnControlRecord(peer, record)
                                       : client_->OnRecord(peer, record);
  });
  if (peer.channel.packet_due()) ScheduleSend(peer);
  return valid;
}

bool ControlPlane::OnPacket(const ControlEndpoint& endpoint, std::span<const std::byte> bytes) {
  const auto header = ReadPod<PacketHeader>(bytes);
  if (!header || header->magic != kMagic || header->version < kWireVersions.oldest ||
      header->version > kWireVersions.newest) {
    return false;
  }
  // Drop packets meant for an earlier worker at this address.
  if (header->to != hub_.id) return true;
  const RailPair rails{endpoint.rail(), header->from_rail};
  if (header->kind != PacketKind::kRecords) [[unlikely]] {
    return OnHelloMessage(rails, *header, bytes);
  }
  if (latest_sender_ == nullptr || latest_sender_->id != header->from) {
    const auto known = hub_.peers.find(header->from);
    // A peer that has disconnected may have retransmitted its last packets.
    if (known == hub_.peers.end()) return true;
    latest_sender_ = known->second.get();
  }
  Peer& peer = *latest_sender_;
  const bool valid = OnRecords(peer, rails, {header->sequence, header->acknowledged, bytes, rails});
  if (peer.disconnected) {
    latest_sender_ = nullptr;
    std::erase(send_list_, &peer);
    monitor_.Remove(peer);
    hub_.peers.erase(header->from);
  }
  return valid;
}

void ControlPlane::OnSendError(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                               const fabric::OpError& error) {
  if (peer.failure) return;
  hub_.stats.OnProviderError(peer, path.rails.local, error.status);
  // FI_ENOTCONN means that the remote NIC has no such endpoint. On tcp it only means that a
  // connection broke.
  if (error.code == FI_ENOTCONN && !hub_.over_ip())
    peer.remote[path.rails.remote].endpoint_gone = true;
  if (std::ranges::all_of(peer.remote, &RemoteRail::endpoint_gone)) {
    MarkPeerLost(peer, {PeerLostError(error.status), Clock::now()});
    return;
  }
  peer.last_error = error.status;
  Monitor(peer);
  if (kind != PacketKind::kRecords || ++peer.liveness.fast_retransmits > kMaxFastRetransmits)
    return;
  peer.channel.MarkLost(sequence);
  ScheduleSend(peer);
}

std::shared_ptr<Peer> ControlPlane::GetOrCreatePeer(WorkerId id, uint16_t version) {
  if (const auto known = hub_.peers.find(id); known != hub_.peers.end()) return known->second;
  auto peer = std::make_shared<Peer>(id, version, hub_.buffer_pool);
  hub_.stats.AddPeer(*peer);
  // Every hello that we send this peer carries these epochs or later ones.
  peer->epochs_seen = hub_.epochs;
  return hub_.peers.emplace(id, std::move(peer)).first->second;
}

[[gnu::noinline]] bool ControlPlane::OnHelloMessage(RailPair rails, const PacketHeader& header,
                                                    std::span<const std::byte> body) {
  const bool hello = header.kind == PacketKind::kHello;
  const std::optional<HelloMessage> message = HelloMessage::Parse(header, body);
  if (!message || header.kind > PacketKind::kReset) return false;
  const bool known = hub_.peers.contains(header.from);
  if (disconnected_ || (!hello && !known)) return true;
  const std::shared_ptr<Peer> peer = GetOrCreatePeer(header.from, header.version);
  const absl::StatusOr<Path*> path = prober_.ProcessHello(*peer, rails, *message);
  if (!path.ok()) {
    hub_.log.WarnToStderr(
        absl::StrCat("cannot answer ", peer->name, ": ", path.status().message()));
    if (!known) hub_.peers.erase(header.from);
    return true;
  }
  has_deferred_work_ = true;
  peer->remote[rails.remote].endpoint_gone = false;
  if (hello) {
    (*path)->round_to_echo = header.sequence;
    prober_.SendReply(*peer, **path);
  }
  if (header.kind == PacketKind::kReset) {
    const auto cause = absl::UnavailableError("it has given up on us; its own log says why");
    MarkPeerLost(*peer, {PeerLostError(cause), Clock::now()});
  }
  if (peer->failure) return true;
  peer->heard = true;
  Monitor(*peer);
  peer->channel.Acknowledge(header.acknowledged);
  if (hello) {
    path_selector_.OnHello(*peer, **path, message->body.reconnects);
    client_->OnConnectHint(*peer, message->body.listener);
  } else {
    path_selector_.OnHelloAck(*peer, **path, header.sequence);
  }
  if (peer->control_path != nullptr && peer->channel.packet_due()) ScheduleSend(*peer);
  return true;
}

[[gnu::noinline]] void ControlPlane::OnControlRecord(Peer& peer, const Record& record) {
  switch (record.type) {
    case RecordType::kAckRequest:
      Send(peer, {.type = RecordType::kAckReply, .value = record.value});
      break;
    case RecordType::kAckReply:
      if (DeliveryAck& stored = peer.delivery_ack; stored.pending_requests != 0) {
        stored.acked = --stored.pending_requests == 0 ? stored.requested : record.value;
        stored.required &= stored.has_unacked();
        stored.awaited_since = Clock::now();
      }
      break;
    case RecordType::kDisconnect:
      peer.disconnected = true;
      peer.writes_ended = record.value != 0;
      MarkPeerLost(peer,
                   {absl::UnavailableError("the peer has closed its endpoint"), Clock::now()});
      break;
    case RecordType::kPathDown:
      if (auto body = record.body; const auto report = ReadPod<PathDown>(body)) {
        path_selector_.OnPathDown(peer, *report);
        AbandonStuckWrites(peer);
      }
      break;
    case RecordType::kResetRequest:
    case RecordType::kEpochUpdate:
    case RecordType::kEpochAck:
      if (const absl::Status status = endpoint_reset_.OnRecord(peer, record); !status.ok()) {
        FailPeer(peer, status);
      }
      has_deferred_work_ = true;
      break;
    default:
      break;
  }
}

void ControlPlane::AddToSendList(Peer& peer) {
  if (peer.failure) return;
  Monitor(peer);
  send_list_.push_back(&peer);
  peer.in_send_list = true;
}

void ControlPlane::RunDeferred() {
  for (const auto& endpoint : hub_.endpoints) endpoint->PostReceives();
  const Instant now = Clock::now();
  endpoint_reset_.Progress(*client_, now);
  prober_.Progress(now);
  has_deferred_work_ = busy() || endpoint_reset_.needs_cuda_thread() ||
                       std::ranges::any_of(hub_.endpoints, &ControlEndpoint::has_unposted);
}

bool ControlPlane::SendPendingTo(Peer& peer) {
  // SelectActivePaths schedules the peer again once it has a path.
  if (peer.control_path == nullptr) return true;
  if (std::exchange(peer.has_piggyback, false)) client_->OnBeforeSend(peer);
  Path& path = *peer.control_path;
  while (!peer.failure && peer.channel.packet_due()) {
    const ReliableChannel::Packet packet = peer.channel.NextPacket();
    ControlEndpoint& endpoint = *hub_.endpoints[path.rails.local];
    if (!endpoint.Send(peer, path, HeaderFor(peer, path, packet), packet.records)) return false;
    if (packet.sequence != peer.channel.sent()) [[unlikely]] {
      hub_.stats.OnRetry(peer, path, packet.records.size());
    }
    peer.channel.MarkSent(packet);
  }
  return true;
}

const PeerFailure& ControlPlane::MarkPeerLost(Peer& peer, PeerFailure failure) {
  if (peer.failure) return *peer.failure;
  const PeerFailure& stored = peer.failure.emplace(std::move(failure));
  if (peer.disconnected) {
    hub_.stats.RecordEvent("peer left", &peer);
  } else {
    hub_.stats.OnError("peer lost", &peer, stored.status);
  }
  peer.channel.Discard();
  path_selector_.OnPeerLost(peer);
  for (PendingSource* source : peer.pending_sources) source->OnPeerLost();
  client_->OnPeerLost(peer);
  return stored;
}

}  // namespace weft::control
