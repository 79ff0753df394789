#include "protocols/link/link.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "core/random.h"

namespace weft::link {

namespace {

// Packets whose send fails are retransmitted at once, up to this many per peer and liveness round.
// The rest wait until the path has answered a probe.
constexpr uint32_t kMostPromptResends = 32;
// After a write error, a path takes no writes for this long times 2^failures: 10 to 640 ms.
constexpr Duration kShortestRest = std::chrono::milliseconds(5);
constexpr uint8_t kMostDoublings = 7;

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Link::Create(const fabric::Rails& rails, Options options,
                                                   Meter& meter, Log& log) {
  size_t& packet_size = options.limits.packet_size;
  for (const auto& rail : rails) packet_size = std::min(packet_size, rail->control().LargestSend());
  packet_size = std::clamp(packet_size, kSmallestPacket, kLargestPacket);
  auto link = absl::WrapUnique(new Link(rails, std::move(options), meter, log));
  Hub& hub = link->hub_;
  for (const auto& rail : rails) {
    const auto index = static_cast<uint8_t>(hub.ports.size());
    WEFT_ASSIGN_OR_RETURN(auto port,
                          Port::Create(*rail, index, hub.options.limits, *link, meter, log));
    hub.ports.push_back(std::move(port));
  }
  return link;
}

Link::Link(const fabric::Rails& rails, Options options, Meter& meter, Log& log)
    : hub_{*this, rails, std::move(options), log, meter, EndpointId{RandomWord()}} {
  meter.OnOpened(hub_.id);
}

std::vector<std::string> Link::ControlAddresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(hub_.rails.size());
  for (const auto& rail : hub_.rails) addresses.push_back(rail->control().addresses().own().bytes);
  return addresses;
}

bool Link::Uses(size_t rail) const {
  const auto starts_there = [rail](const Path* path) { return path->rails.local == rail; };
  return std::ranges::any_of(hub_.peers, [&](const auto& entry) {
    return !entry.second->loss && std::ranges::any_of(entry.second->paired, starts_there);
  });
}

std::shared_ptr<Peer> Link::Dial(const Handle& handle) {
  auto peer = Meet(handle.endpoint, std::min(handle.versions.newest, kWireVersions.newest));
  if (peer->name.empty()) {
    peer->name = hub_.rails.front()->control().addresses().Describe({handle.addresses.front()});
  }
  if (const auto status = pathfinder_.Dial(*peer, handle.addresses, handle.token); !status.ok()) {
    MarkLost(*peer, {status, Clock::now()});
  }
  has_chores_ |= greeter_.busy();
  return peer;
}

const Loss& Link::Lose(Peer& peer, const absl::Status& cause, Instant silent_since) {
  if (!peer.loss && peer.control != nullptr) {
    greeter_.Reply(peer, *peer.control);
    has_chores_ = true;
  }
  return MarkLost(peer, {AsLoss(cause), silent_since});
}

void Link::Tick(Instant now) {
  if (said_goodbye_ || !watch_.Tick(now)) return;
  for (const auto& port : hub_.ports) port->CloseUnusedScouts();
  has_chores_ = true;
}

void Link::DoubtWrite(Peer& peer, Path& path, Epoch epoch, const absl::Status& error) {
  // If that endpoint is already being reset, the reset may have caused the error, which then says
  // nothing about the path.
  if (!fence_.Request(peer, {path.rails.remote, epoch}) || error.ok()) return;
  peer.last_error = error;
  Flow& flow = path.flow;
  flow.failures = std::min<uint8_t>(flow.failures + 1, kMostDoublings);
  flow.rests_until = Clock::now() + kShortestRest * (1 << flow.failures);
}

void Link::AbandonHopelessWrites(Peer& peer) {
  for (const auto& path : peer.paths) {
    if (!(path->out() || peer.loss) || path->flow.posted == 0 || path->flow.abandoned) continue;
    fence_.Abandon(peer, *path);
    has_chores_ = true;
  }
}

void Link::Hurry(Peer& peer) {
  if (!FlushTo(peer)) {
    ScheduleFlush(peer);
  } else if (!unflushed_.empty() && unflushed_.back() == &peer) {
    peer.awaits_flush = false;
    unflushed_.pop_back();
  }
}

void Link::Flush() {
  if (has_chores_) DoChores();
  // By index, since failing a peer may append to the list.
  for (size_t i = 0; i < unflushed_.size();) {
    if (!FlushTo(*unflushed_[i])) {
      ++i;
      continue;
    }
    unflushed_[i]->awaits_flush = false;
    unflushed_[i] = unflushed_.back();
    unflushed_.pop_back();
  }
}

void Link::ListUnconfirmed(Peer& peer) {
  KeepWatch(peer);
  peer.noted = true;
  if (!std::exchange(peer.confirmation.listed, true)) unconfirmed_.push_back(peer.id);
}

void Link::SeekConfirmation(Peer& peer, Instant now) {
  Confirmation& confirmation = peer.confirmation;
  if (confirmation.unanswered++ == 0) confirmation.awaited_since = now;
  confirmation.asked = confirmation.sends;
  confirmation.due_on_leaving = false;
  Send(peer, {.type = RecordType::kConfirm, .value = confirmation.asked});
}

void Link::SeekConfirmations(Instant now) {
  for (const EndpointId id : unconfirmed_) {
    const auto known = hub_.peers.find(id);
    if (known == hub_.peers.end()) continue;
    Peer& peer = *known->second;
    peer.confirmation.listed = peer.noted = false;
    if (peer.confirmation.asked != peer.confirmation.sends) SeekConfirmation(peer, now);
  }
  unconfirmed_.clear();
}

void Link::PrepareToLeave(Instant now) {
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->confirmation.due_on_leaving) SeekConfirmation(*peer, now);
  }
}

bool Link::AwaitDeliveries() {
  bool any = false;
  for (const auto& [id, peer] : hub_.peers) {
    if (peer->loss || !peer->confirmation.owes_delivery()) continue;
    any = peer->confirmation.awaited = true;
    KeepWatch(*peer);
  }
  return any;
}

// A peer that has disconnected needs no more messages, and has already been removed from `peers`.
void Link::ReportUndelivered(bool aborting) {
  for (const auto& [id, peer] : hub_.peers) {
    Confirmation& confirmation = peer->confirmation;
    if (aborting && !peer->loss && confirmation.owes_delivery()) ReportUnconfirmed(*peer);
    if (!peer->loss || confirmation.confirmed == confirmation.sends) continue;
    const uint32_t sends =
        confirmation.sends - std::exchange(confirmation.confirmed, confirmation.sends);
    hub_.log.Alert(
        absl::StrCat(sends == 1 ? "the last send" : absl::StrCat("the last ", sends, " sends"),
                     " to ", peer->name, " over ", hub_.options.device_name,
                     " may not have been delivered: ", peer->loss->status.message()));
  }
}

void Link::ReportUnconfirmed(const Peer& peer) {
  hub_.log.AlertOnce(
      absl::StrCat("aborting, though ", peer.name, " has not confirmed the last sends"));
}

std::optional<Instant> Link::AwaitingConfirmationSince(const Peer& peer) {
  if (peer.loss || peer.confirmation.unanswered == 0) return std::nullopt;
  return peer.confirmation.awaited_since;
}

std::optional<Instant> Link::LatestAwaitedConfirmation() const {
  std::optional<Instant> latest;
  for (const auto& [id, peer] : hub_.peers)
    latest = std::max(latest, AwaitingConfirmationSince(*peer));
  return latest;
}

void Link::SayGoodbye(bool writes_ended) {
  for (const auto& [id, peer] : hub_.peers) {
    // A peer that has sent only a hello must be told too, or its connect would keep waiting.
    if (peer->control == nullptr) peer->control = peer->GreetedPath();
    if (id == hub_.id || peer->control == nullptr) continue;
    Send(*peer, {.type = RecordType::kGoodbye, .value = writes_ended});
  }
  said_goodbye_ = true;
}

bool Link::drained() const {
  const auto backlogged = [](const auto& entry) {
    const Peer& peer = *entry.second;
    return !peer.loss && peer.control != nullptr &&
           (peer.channel.backlogged() || peer.channel.packet_due());
  };
  return std::ranges::none_of(hub_.peers, backlogged) &&
         std::ranges::none_of(hub_.ports, &Port::sending_records);
}

[[gnu::always_inline]] inline bool Link::OnRecords(Peer& peer, RailPair rails,
                                                   const Channel::Packet& packet) {
  if (peer.loss) return true;
  if (peer.control == nullptr) [[unlikely]] {
    Path* path = peer.PathOver(rails);
    if (path == nullptr) return false;
    // The data address is missing only if this is a kDisconnect that has overtaken the hello-ack.
    if (path->data) pathfinder_.Adopt(peer, *path);
    has_chores_ = true;
  }
  peer.heard = true;
  KeepWatch(peer);
  const bool sound = peer.channel.Receive(packet, [this, &peer](const Record& record) {
    if (peer.loss) return;
    record.type < RecordType::kConnect ? OnOwnRecord(peer, record)
                                       : client_->OnRecord(peer, record);
  });
  if (peer.channel.packet_due()) ScheduleFlush(peer);
  return sound;
}

bool Link::OnPacket(const Port& port, std::span<const std::byte> bytes) {
  const auto header = Consume<PacketHeader>(bytes);
  if (!header || header->magic != kMagic || header->version < kWireVersions.oldest ||
      header->version > kWireVersions.newest) {
    return false;
  }
  // Drop packets meant for an earlier worker at this address.
  if (header->to != hub_.id) return true;
  const RailPair rails{port.rail(), header->from_rail};
  if (header->kind != PacketKind::kRecords) [[unlikely]] {
    return OnGreeting(rails, *header, bytes);
  }
  if (latest_sender_ == nullptr || latest_sender_->id != header->from) {
    const auto known = hub_.peers.find(header->from);
    // A peer that has disconnected may have retransmitted its last packets.
    if (known == hub_.peers.end()) return true;
    latest_sender_ = known->second.get();
  }
  Peer& peer = *latest_sender_;
  const bool sound = OnRecords(peer, rails, {header->sequence, header->acknowledged, bytes, rails});
  if (peer.said_goodbye) {
    latest_sender_ = nullptr;
    std::erase(unflushed_, &peer);
    watch_.Remove(peer);
    hub_.peers.erase(header->from);
  }
  return sound;
}

void Link::OnUndelivered(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                         const fabric::OperationError& error) {
  if (peer.loss) return;
  hub_.meter.OnProviderError(peer, path.rails.local, error.status);
  // FI_ENOTCONN means that the remote NIC has no such endpoint. On tcp it only means that a
  // connection broke.
  if (error.code == FI_ENOTCONN && !hub_.over_ip()) peer.remote[path.rails.remote].gone = true;
  if (std::ranges::all_of(peer.remote, &RemoteRail::gone)) {
    MarkLost(peer, {AsLoss(error.status), Clock::now()});
    return;
  }
  peer.last_error = error.status;
  KeepWatch(peer);
  if (kind != PacketKind::kRecords || ++peer.vigil.prompt_resends > kMostPromptResends) return;
  peer.channel.MarkLost(sequence);
  ScheduleFlush(peer);
}

std::shared_ptr<Peer> Link::Meet(EndpointId id, uint16_t version) {
  if (const auto known = hub_.peers.find(id); known != hub_.peers.end()) return known->second;
  auto peer = std::make_shared<Peer>(id, version, hub_.stock);
  hub_.meter.Enlist(*peer);
  // Every hello that we send this peer carries these epochs or later ones.
  peer->epochs_seen = hub_.epochs;
  return hub_.peers.emplace(id, std::move(peer)).first->second;
}

[[gnu::noinline]] bool Link::OnGreeting(RailPair rails, const PacketHeader& header,
                                        std::span<const std::byte> body) {
  const bool hello = header.kind == PacketKind::kHello;
  const std::optional<Greeting> greeting = Greeting::Parse(header, body);
  if (!greeting || header.kind > PacketKind::kFarewell) return false;
  const bool known = hub_.peers.contains(header.from);
  if (said_goodbye_ || (!hello && !known)) return true;
  const std::shared_ptr<Peer> peer = Meet(header.from, header.version);
  const absl::StatusOr<Path*> path = greeter_.Read(*peer, rails, *greeting);
  if (!path.ok()) {
    hub_.log.Alert(absl::StrCat("cannot answer ", peer->name, ": ", path.status().message()));
    if (!known) hub_.peers.erase(header.from);
    return true;
  }
  has_chores_ = true;
  peer->remote[rails.remote].gone = false;
  if (hello) {
    (*path)->round_to_echo = header.sequence;
    greeter_.Reply(*peer, **path);
  }
  if (header.kind == PacketKind::kFarewell) {
    const auto cause = absl::UnavailableError("it has given up on us; its own log says why");
    MarkLost(*peer, {AsLoss(cause), Clock::now()});
  }
  if (peer->loss) return true;
  peer->heard = true;
  KeepWatch(*peer);
  peer->channel.Acknowledge(header.acknowledged);
  if (hello) {
    pathfinder_.OnHello(*peer, **path, greeting->introduction.renewals);
    client_->OnCaller(*peer, greeting->introduction.listener);
  } else {
    pathfinder_.OnWelcome(*peer, **path, header.sequence);
  }
  if (peer->control != nullptr && peer->channel.packet_due()) ScheduleFlush(*peer);
  return true;
}

[[gnu::noinline]] void Link::OnOwnRecord(Peer& peer, const Record& record) {
  switch (record.type) {
    case RecordType::kConfirm:
      Send(peer, {.type = RecordType::kConfirmed, .value = record.value});
      break;
    case RecordType::kConfirmed:
      if (Confirmation& own = peer.confirmation; own.unanswered != 0) {
        own.confirmed = --own.unanswered == 0 ? own.asked : record.value;
        own.awaited &= own.owes_delivery();
        own.awaited_since = Clock::now();
      }
      break;
    case RecordType::kGoodbye:
      peer.said_goodbye = true;
      peer.writes_ended = record.value != 0;
      MarkLost(peer, {absl::UnavailableError("the peer has closed its endpoint"), Clock::now()});
      break;
    case RecordType::kPathOut:
      if (auto body = record.body; const auto news = Consume<PathOut>(body)) {
        pathfinder_.OnPathOut(peer, *news);
        AbandonHopelessWrites(peer);
      }
      break;
    case RecordType::kFence:
    case RecordType::kEpoch:
    case RecordType::kEpochSeen:
      if (const absl::Status status = fence_.OnRecord(peer, record); !status.ok()) {
        Lose(peer, status);
      }
      has_chores_ = true;
      break;
    default:
      break;
  }
}

void Link::ListForFlush(Peer& peer) {
  if (peer.loss) return;
  KeepWatch(peer);
  unflushed_.push_back(&peer);
  peer.awaits_flush = true;
}

void Link::DoChores() {
  for (const auto& port : hub_.ports) port->PostReceives();
  const Instant now = Clock::now();
  fence_.Service(*client_, now);
  greeter_.Service(now);
  has_chores_ =
      busy() || fence_.awaits_caller() || std::ranges::any_of(hub_.ports, &Port::has_unposted);
}

bool Link::FlushTo(Peer& peer) {
  // SelectActivePaths schedules the peer again once it has a path.
  if (peer.control == nullptr) return true;
  if (std::exchange(peer.has_riders, false)) client_->OnDeparture(peer);
  Path& path = *peer.control;
  while (!peer.loss && peer.channel.packet_due()) {
    const Channel::Packet content = peer.channel.NextPacket();
    Port& port = *hub_.ports[path.rails.local];
    if (!port.Send(peer, path, HeaderFor(peer, path, content), content.records)) return false;
    if (content.sequence != peer.channel.sent()) [[unlikely]] {
      hub_.meter.OnRetry(peer, path, content.records.size());
    }
    peer.channel.MarkSent(content);
  }
  return true;
}

const Loss& Link::MarkLost(Peer& peer, Loss loss) {
  if (peer.loss) return *peer.loss;
  const Loss& own = peer.loss.emplace(std::move(loss));
  if (peer.said_goodbye) {
    hub_.meter.Note("peer left", &peer);
  } else {
    hub_.meter.OnError("peer lost", &peer, own.status);
  }
  peer.channel.Discard();
  pathfinder_.Forget(peer);
  for (Waiter* waiter : peer.waiters) waiter->OnPeerLost();
  client_->OnPeerLost(peer);
  return own;
}

}  // namespace weft::link
