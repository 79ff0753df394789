#include "protocols/link/port.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::link {
namespace {

// Each is posted again soon after it is read, so a few peers' windows are enough. A packet that
// finds none waits in the provider only until the next poll. They are used in turn, so large ones
// stay in the cache only if they are few.
size_t PostedReceives(size_t packet_size) {
  return std::clamp<size_t>((size_t{1} << 20) / packet_size, Channel::kWindow,
                            size_t{4} * Channel::kWindow);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Create(fabric::Endpoint& endpoint, uint8_t rail,
                                                   Limits limits, Client& client, Log& log) {
  const PoolOptions options{.initial = PostedReceives(limits.packet_size) + Channel::kWindow,
                            .step = Channel::kWindow,
                            .trailing_bytes = limits.packet_size};
  WEFT_ASSIGN_OR_RETURN(auto pool,
                        Pool::Create(fabric::MessagePoolOptions(endpoint.registrar(), options)));
  return absl::WrapUnique(new Port(endpoint, rail, limits, client, log, std::move(pool)));
}

Port::Port(fabric::Endpoint& endpoint, uint8_t rail, Limits limits, Client& client, Log& log,
           Pool pool)
    : endpoint_(endpoint),
      rail_(rail),
      limits_(limits),
      largest_injected_(std::min(endpoint.inject_size(), kLargestInjected)),
      client_(client),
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

Port::Outcome Port::Send(Peer& peer, Path& path, const PacketHeader& header,
                         std::span<const std::byte> body) {
  if (!path.pacer.AllowsNow()) return Outcome::kTryLater;
  if (sends_.size() >= limits_.sends_in_flight) return Outcome::kTryLater;
  Pool::Handle handle = cache_.Allocate(&OnSent, *this);
  if (!handle) {
    log_.WarnOnce(absl::StrCat("control messages are delayed: ", pool_.growth_failure().message()));
    return Outcome::kTryLater;
  }
  void* descriptor = fabric::DescriptorOf(handle);
  Packet& packet = sends_.Add(std::move(handle));
  packet.addressee = peer.shared_from_this();
  packet.path = &path;
  packet.kind = header.kind;
  const std::span bytes(packet.bytes(), Emit(body, Emit(BytesOf(header), packet.bytes())));
  const fabric::PostResult result =
      endpoint_.Send({bytes, descriptor}, path.control.index(), packet);
  if (!result.posted()) cache_.ReleaseOwn(sends_.Remove(packet));
  return Judge(result, peer, path, header.kind);
}

Port::Outcome Port::Judge(fabric::PostResult result, Peer& peer, Path& path, PacketKind kind) {
  if (result.posted()) [[likely]] {
    path.pacer.Accepted();
    return Outcome::kSent;
  }
  if (result.busy()) {
    path.pacer.Refused(Clock::now());
    return Outcome::kTryLater;
  }
  client_.OnUndelivered(peer, path, kind, endpoint_.Error("fi_send", result));
  return Outcome::kFailed;
}

bool Port::sending_records() const {
  return std::ranges::any_of(sends_, [](const Pool::Handle& packet) {
    return packet->kind == PacketKind::kRecords && !packet->addressee->loss;
  });
}

void Port::OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Port& port = packet.port;
  if (error != nullptr) {
    port.client_.OnUndelivered(*packet.addressee, *packet.path, packet.kind, error->status);
  }
  port.cache_.ReleaseOwn(port.sends_.Remove(packet));
}

void Port::OnReceived(fabric::Operation& operation, size_t length,
                      const fabric::OperationError* error) {
  auto& packet = static_cast<Packet&>(operation);
  Port& port = packet.port;
  if (error != nullptr || length > port.limits_.packet_size ||
      !port.client_.OnPacket(port, {packet.bytes(), length})) {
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
