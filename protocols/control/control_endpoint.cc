#include "protocols/control/control_endpoint.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::control {
namespace {

// A receive is reposted soon after it completes, so a few peers' windows are enough. A packet that
// finds none waits in the provider only until the next poll. The buffers are used in rotation, so
// they are limited to about 1 MiB to stay in the CPU cache.
size_t ReceiveDepth(size_t packet_size) {
  return std::clamp<size_t>((size_t{1} << 20) / packet_size, ReliableChannel::kWindow,
                            size_t{4} * ReliableChannel::kWindow);
}

// Paths that reconnect within this time of each other share one auxiliary endpoint.
constexpr Duration kAuxShareWindow = std::chrono::seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<ControlEndpoint>> ControlEndpoint::Create(
    fabric::Rail& rail, LocalRail index, Limits limits, Handler& handler, WorkerStats& stats,
    Log& log) {
  const PoolOptions options{.initial = ReceiveDepth(limits.packet_size) + ReliableChannel::kWindow,
                            .step = ReliableChannel::kWindow,
                            .trailing_bytes = limits.packet_size};
  WEFT_ASSIGN_OR_RETURN(
      auto pool, Pool::Create(fabric::MessagePoolOptions(rail.control().registrar(), options)));
  return absl::WrapUnique(
      new ControlEndpoint(rail, index, limits, handler, stats, log, std::move(pool)));
}

ControlEndpoint::ControlEndpoint(fabric::Rail& rail, LocalRail index, Limits limits,
                                 Handler& handler, WorkerStats& stats, Log& log, Pool pool)
    : rail_(rail),
      endpoint_(rail.control()),
      index_(index),
      limits_(limits),
      max_inject_size_(std::min(endpoint_.InjectSize(), kMaxInjectSize)),
      handler_(handler),
      stats_(stats),
      sent_(stats.rail(index).counts.sent),
      log_(log),
      pool_(std::move(pool)),
      cache_(pool_) {
  while (receives_.size() < ReceiveDepth(limits.packet_size)) {
    receives_.push_back(pool_.Allocate(&OnReceived, *this));
    unposted_.push_back(receives_.back().get());
  }
}

void ControlEndpoint::PostReceives() {
  std::erase_if(unposted_, [this](Packet* packet) { return PostReceive(*packet); });
}

void ControlEndpoint::CancelReceives() {
  for (const Pool::Handle& packet : receives_) endpoint_.Cancel(*packet);
}

bool ControlEndpoint::Send(Peer& peer, Path& path, const PacketHeader& header,
                           std::span<const std::byte> body) {
  // Reserve a quarter of the sends for probes, so that records stuck on the way to some peers
  // cannot block probes to the others.
  const size_t reserve = header.kind == PacketKind::kRecords ? limits_.sends_in_flight / 4 : 0;
  if (!path.backoff.AllowsNow() || sends_.size() + reserve >= limits_.sends_in_flight) return false;
  Pool::Handle handle = cache_.Allocate(&OnSent, *this);
  if (!handle) {
    log_.WarnOnce(absl::StrCat("control messages are delayed: ", pool_.growth_failure().message()));
    return false;
  }
  void* descriptor = fabric::DescriptorOf(handle);
  fabric::Endpoint& endpoint = EndpointFor(path);
  Packet& packet = sends_.Add(std::move(handle));
  packet.peer = peer.shared_from_this();
  packet.path = &path;
  packet.via = &endpoint;
  packet.kind = header.kind;
  packet.sequence = header.sequence;
  const std::span bytes(packet.bytes(),
                        WriteBytes(body, WriteBytes(BytesOf(header), packet.bytes())));
  const fabric::PostResult result = endpoint.Send({bytes, descriptor}, IndexFor(path), packet);
  if (result.posted()) [[likely]] {
    sent_.Add(bytes.size());
    path.backoff.OnAccepted();
    path.probe_posted |= header.kind == PacketKind::kHello;
    return true;
  }
  cache_.ReleaseOwn(sends_.Remove(packet));
  path.backoff.OnRefused(Clock::now());
  // A link that is down causes errors other than -FI_EAGAIN. It may come back, so retry those too.
  if (result.busy()) return false;
  peer.set_last_error(endpoint.Error("fi_send", result));
  stats_.OnProviderError(peer, index_, peer.last_error());
  return false;
}

bool ControlEndpoint::sending_records() const {
  // On such a provider any pending packet, even a probe, keeps the endpoint from closing.
  if (endpoint_.nic().profile.closes_only_when_idle) return sends_.size() != 0;
  return std::ranges::any_of(sends_, [this](const Pool::Handle& packet) {
    return packet->kind == PacketKind::kRecords && !packet->peer->failure() &&
           packet->path == packet->peer->control_path() &&
           packet->via == &EndpointFor(*packet->path);
  });
}

absl::Status ControlEndpoint::Reconnect(Path& path, const fabric::Address& address, Instant now) {
  if (aux_endpoints_.empty() || aux_endpoints_.back().get() == path.aux_route.aux ||
      now - aux_endpoints_.back()->opened_at > kAuxShareWindow) {
    WEFT_ASSIGN_OR_RETURN(fabric::Endpoint * endpoint, rail_.OpenAuxEndpoint());
    aux_endpoints_.push_back(std::make_unique<AuxEndpoint>(AuxEndpoint{*endpoint, now}));
  }
  AuxEndpoint& aux = *aux_endpoints_.back();
  WEFT_ASSIGN_OR_RETURN(auto av_entry, aux.endpoint.av().Resolve(address));
  path.aux_route = {&aux, aux.av_entries.emplace_back(std::move(av_entry)).fi_addr()};
  path.backoff.OnAccepted();
  path.probe_posted = false;
  return absl::OkStatus();
}

void ControlEndpoint::CloseAuxEndpointsUnless(absl::FunctionRef<bool(const AuxEndpoint&)> in_use) {
  for (;;) {
    const auto unused =
        std::ranges::find_if(aux_endpoints_, [&](const auto& each) { return !in_use(*each); });
    if (unused == aux_endpoints_.end()) return;
    const std::unique_ptr<AuxEndpoint> aux = std::move(*unused);
    aux_endpoints_.erase(unused);
    rail_.CloseAuxEndpoint(aux->endpoint, [&] {
      for (size_t i = sends_.size(); i-- != 0;) {
        Packet& packet = *sends_.begin()[static_cast<ptrdiff_t>(i)];
        if (packet.via == &aux->endpoint) cache_.ReleaseOwn(sends_.Remove(packet));
      }
      aux->av_entries.clear();
    });
  }
}

void ControlEndpoint::OnSent(fabric::OpContext& operation, size_t, const fabric::OpError* error) {
  auto& packet = static_cast<Packet&>(operation);
  ControlEndpoint& self = packet.control_endpoint;
  if (packet.kind == PacketKind::kHello) packet.path->probe_posted = false;
  if (error != nullptr && packet.via == &self.EndpointFor(*packet.path)) {
    self.handler_.OnSendError(*packet.peer, *packet.path, packet.kind, packet.sequence, *error);
  }
  self.cache_.ReleaseOwn(self.sends_.Remove(packet));
}

void ControlEndpoint::OnReceived(fabric::OpContext& operation, size_t length,
                                 const fabric::OpError* error) {
  auto& packet = static_cast<Packet&>(operation);
  ControlEndpoint& self = packet.control_endpoint;
  // Other errors come from a broken connection, and the sender retransmits the packet.
  const bool damaged = error != nullptr
                           ? error->code == FI_ETRUNC
                           : length > self.limits_.packet_size ||
                                 !self.handler_.OnPacket(self.index_, {packet.bytes(), length});
  if (damaged) {
    self.log_.WarnOnce(
        absl::StrCat("dropped a stray or damaged control message on ", self.endpoint_.nic().name));
  }
  self.RepostLastReceive();
  self.pending_repost_ = &packet;
}

void ControlEndpoint::Repost(Packet& packet) {
  if (PostReceive(packet)) return;
  unposted_.push_back(&packet);
  handler_.OnRepostFailed();
}

bool ControlEndpoint::PostReceive(Packet& packet) {
  // Every packet posted here comes from the pool's first block.
  const fabric::PostResult result = endpoint_.Receive(
      {{packet.bytes(), limits_.packet_size}, fabric::DescriptorOf(receives_.front())}, packet);
  if (!result.posted() && !result.busy()) {
    log_.WarnOnce(absl::StrCat("cannot receive control messages on ", endpoint_.nic().name, ": ",
                               endpoint_.Error("fi_recv", result).message()));
  }
  return result.posted();
}

}  // namespace weft::control
