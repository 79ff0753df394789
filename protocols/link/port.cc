#include "protocols/link/port.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::link {
namespace {

// A receive is reposted soon after it completes, so a few peers' windows are enough. A packet that
// finds none waits in the provider only until the next poll. The buffers are used in rotation, so
// they are limited to about 1 MiB to stay in the CPU cache.
size_t PostedReceives(size_t packet_size) {
  return std::clamp<size_t>((size_t{1} << 20) / packet_size, Channel::kWindow,
                            size_t{4} * Channel::kWindow);
}

// Paths that reconnect within this time of each other share one auxiliary endpoint.
constexpr Duration kScoutFreshness = std::chrono::seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Create(fabric::Rail& rail, uint8_t index, Limits limits,
                                                   Client& client, Meter& meter, Log& log) {
  const PoolOptions options{.initial = PostedReceives(limits.packet_size) + Channel::kWindow,
                            .step = Channel::kWindow,
                            .trailing_bytes = limits.packet_size};
  WEFT_ASSIGN_OR_RETURN(
      auto pool, Pool::Create(fabric::MessagePoolOptions(rail.control().registrar(), options)));
  return absl::WrapUnique(new Port(rail, index, limits, client, meter, log, std::move(pool)));
}

Port::Port(fabric::Rail& rail, uint8_t index, Limits limits, Client& client, Meter& meter, Log& log,
           Pool pool)
    : rail_(rail),
      endpoint_(rail.control()),
      index_(index),
      limits_(limits),
      largest_injected_(std::min(endpoint_.InjectSize(), kLargestInjected)),
      client_(client),
      meter_(meter),
      sent_(meter.rail(index).counts.sent),
      log_(log),
      pool_(std::move(pool)),
      cache_(pool_) {
  while (receives_.size() < PostedReceives(limits.packet_size)) {
    receives_.push_back(pool_.Allocate(&OnReceived, *this));
    unposted_.push_back(receives_.back().get());
  }
}

void Port::PostReceives() {
  std::erase_if(unposted_, [this](Packet* packet) { return PostReceive(*packet); });
}

void Port::CancelReceives() {
  for (const Pool::Handle& packet : receives_) endpoint_.Cancel(*packet);
}

bool Port::Send(Peer& peer, Path& path, const PacketHeader& header,
                std::span<const std::byte> body) {
  // Reserve a quarter of the sends for probes, so that records stuck on the way to some peers
  // cannot block probes to the others.
  const size_t reserve = header.kind == PacketKind::kRecords ? limits_.sends_in_flight / 4 : 0;
  if (!path.pacer.AllowsNow() || sends_.size() + reserve >= limits_.sends_in_flight) return false;
  Pool::Handle handle = cache_.Allocate(&OnSent, *this);
  if (!handle) {
    log_.WarnOnce(absl::StrCat("control messages are delayed: ", pool_.growth_failure().message()));
    return false;
  }
  void* descriptor = fabric::DescriptorOf(handle);
  fabric::Endpoint& endpoint = EndpointFor(path);
  Packet& packet = sends_.Add(std::move(handle));
  packet.addressee = peer.shared_from_this();
  packet.path = &path;
  packet.via = &endpoint;
  packet.kind = header.kind;
  packet.sequence = header.sequence;
  const std::span bytes(packet.bytes(), Emit(body, Emit(BytesOf(header), packet.bytes())));
  const fabric::PostResult result = endpoint.Send({bytes, descriptor}, IndexFor(path), packet);
  if (result.posted()) [[likely]] {
    sent_.Add(bytes.size());
    path.pacer.Accepted();
    return true;
  }
  cache_.ReleaseOwn(sends_.Remove(packet));
  path.pacer.Refused(Clock::now());
  // A link that is down causes errors other than -FI_EAGAIN. It may come back, so retry those too.
  if (result.busy()) return false;
  peer.last_error = endpoint.Error("fi_send", result);
  meter_.OnProviderError(peer, index_, peer.last_error);
  return false;
}

bool Port::sending_records() const {
  // On such a provider any pending packet, even a probe, keeps the endpoint from closing.
  if (endpoint_.nic().profile.closes_only_when_idle) return sends_.size() != 0;
  return std::ranges::any_of(sends_, [this](const Pool::Handle& packet) {
    return packet->kind == PacketKind::kRecords && !packet->addressee->loss &&
           packet->path == packet->addressee->control && packet->via == &EndpointFor(*packet->path);
  });
}

absl::Status Port::Renew(Path& path, const fabric::Address& address, Instant now) {
  if (scouts_.empty() || scouts_.back() == path.detour.scout ||
      now - scouts_.back()->opened_at > kScoutFreshness) {
    WEFT_ASSIGN_OR_RETURN(fabric::Endpoint * endpoint, rail_.OpenScout());
    scouts_.push_back(std::make_shared<Scout>(Scout{*endpoint, now}));
  }
  Scout& scout = *scouts_.back();
  WEFT_ASSIGN_OR_RETURN(auto route, scout.endpoint.addresses().Resolve(address));
  path.detour = {scouts_.back(), scout.routes.emplace_back(std::move(route)).index()};
  path.pacer.Accepted();
  path.hello_pending = false;
  return absl::OkStatus();
}

void Port::CloseUnusedScouts() {
  for (;;) {
    const auto unused = std::ranges::find(scouts_, 1, &std::shared_ptr<Scout>::use_count);
    if (unused == scouts_.end()) return;
    const std::shared_ptr<Scout> scout = std::move(*unused);
    scouts_.erase(unused);
    rail_.CloseScout(scout->endpoint, [&] {
      for (size_t i = sends_.size(); i-- != 0;) {
        Packet& packet = *sends_.begin()[static_cast<ptrdiff_t>(i)];
        if (packet.via == &scout->endpoint) cache_.ReleaseOwn(sends_.Remove(packet));
      }
      scout->routes.clear();
    });
  }
}

void Port::OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Port& port = packet.port;
  if (packet.kind == PacketKind::kHello) packet.path->hello_pending = false;
  if (error != nullptr && packet.via == &port.EndpointFor(*packet.path)) {
    port.client_.OnUndelivered(*packet.addressee, *packet.path, packet.kind, packet.sequence,
                               *error);
  }
  port.cache_.ReleaseOwn(port.sends_.Remove(packet));
}

void Port::OnReceived(fabric::Operation& operation, size_t length,
                      const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Port& port = packet.port;
  // Other errors come from a broken connection, and the sender retransmits the packet.
  const bool damaged = error != nullptr
                           ? error->code == FI_ETRUNC
                           : length > port.limits_.packet_size ||
                                 !port.client_.OnPacket(port, {packet.bytes(), length});
  if (damaged) {
    port.log_.WarnOnce(
        absl::StrCat("dropped a stray or damaged control message on ", port.endpoint_.nic().name));
  }
  port.PostResting();
  port.resting_ = &packet;
}

void Port::PostAgain(Packet& packet) {
  if (PostReceive(packet)) return;
  unposted_.push_back(&packet);
  client_.OnReceiveRefused();
}

bool Port::PostReceive(Packet& packet) {
  // Every packet posted here comes from the pool's first block.
  const fabric::PostResult result = endpoint_.Receive(
      {{packet.bytes(), limits_.packet_size}, fabric::DescriptorOf(receives_.front())}, packet);
  if (!result.posted() && !result.busy()) {
    log_.WarnOnce(absl::StrCat("cannot receive control messages on ", endpoint_.nic().name, ": ",
                               endpoint_.Error("fi_recv", result).message()));
  }
  return result.posted();
}

}  // namespace weft::link
