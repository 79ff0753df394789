#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/freelist.h"
#include "core/roster.h"
#include "fabric/rail.h"
#include "protocols/link/meter.h"

namespace weft::link {

// After an outage, the kernel may take minutes to retry a tcp connection, and the provider makes no
// second one between the same endpoints. So packets leave by a further endpoint, which the paths
// that needed one at about the same time share. It closes when none uses it.
struct Scout {
  fabric::Endpoint& endpoint;
  const Instant opened_at;
  std::vector<fabric::AddressBook::Route> routes;
};

// Packets in and out of one rail's control endpoint. They are untagged and in buffers of the port's
// own, so no amount of unmatched data can crowd them out. Not thread-safe. The rail must be shut
// before the port is destroyed.
class Port : Pinned {
 public:
  class Client {
   public:
    // False if the bytes are not a packet for this station.
    virtual bool OnPacket(const Port& port, std::span<const std::byte> bytes) = 0;
    virtual void OnUndelivered(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                               const fabric::OperationError& error) = 0;
    // PostReceives has to be called again.
    virtual void OnReceiveRefused() = 0;

   protected:
    ~Client() = default;
  };

  struct Limits {
    size_t packet_size;
    size_t sends_in_flight;
  };

  static absl::StatusOr<std::unique_ptr<Port>> Create(fabric::Rail& rail, uint8_t index,
                                                      Limits limits, Client& client, Meter& meter,
                                                      Log& log);

  uint8_t rail() const { return index_; }

  // Receives that the provider has not taken yet. At first that is all of them.
  bool has_unposted() const { return !unposted_.empty(); }
  void PostReceives();
  // The packet that was read last is posted again only now, or with the next: its reader has better
  // things to do first.
  void PostResting() {
    if (resting_ != nullptr) PostAgain(*std::exchange(resting_, nullptr));
  }

  // For a rail that is about to be shut.
  void CancelReceives();

  // False if it has to be tried again.
  bool Send(Peer& peer, Path& path, const PacketHeader& header, std::span<const std::byte> body);
  // Costs less, but neither its end nor a failure is reported. False if the provider did not take
  // it.
  static constexpr size_t kLargestInjected = 256;
  size_t largest_injected() const { return largest_injected_; }
  bool Inject(const Path& path, std::span<const std::byte> packet) {
    if (!EndpointFor(path).Inject(packet, IndexFor(path)).posted()) return false;
    sent_.Add(packet.size());
    return true;
  }
  // Whether records that can still arrive are with the provider.
  bool sending_records() const;

  // Gives the path a new connection to `address`. What was sent over its last may be lost.
  absl::Status Renew(Path& path, const fabric::Address& address, Instant now);
  // Polls if there are any.
  void CloseUnusedScouts();

 private:
  // Its bytes follow it in the pool.
  struct Packet : fabric::Operation {
    Packet(Handler on_completion, Port& owner) : Operation(on_completion), port(owner) {}
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    Port& port;
    std::shared_ptr<Peer> addressee;
    Path* path = nullptr;
    const fabric::Endpoint* via = nullptr;
    PacketKind kind = PacketKind::kRecords;
    uint32_t sequence = 0;
    uint32_t place = 0;
  };
  using Pool = Freelist<Packet>;

  Port(fabric::Rail& rail, uint8_t index, Limits limits, Client& client, Meter& meter, Log& log,
       Pool pool);

  static void OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error);
  static void OnReceived(fabric::Operation& operation, size_t length,
                         const fabric::OperationError* error);

  void PostAgain(Packet& packet);
  bool PostReceive(Packet& packet);
  fabric::Endpoint& EndpointFor(const Path& path) const {
    return path.detour.scout ? path.detour.scout->endpoint : endpoint_;
  }
  static fi_addr_t IndexFor(const Path& path) {
    return path.detour.scout ? path.detour.index : path.control.index();
  }

  fabric::Rail& rail_;
  fabric::Endpoint& endpoint_;
  const uint8_t index_;
  const Limits limits_;
  const size_t largest_injected_;
  Client& client_;
  Meter& meter_;
  telemetry::Volume& sent_;
  Log& log_;

  Pool pool_;
  Pool::Cache cache_;
  std::vector<Pool::Handle> receives_;
  std::vector<Packet*> unposted_;
  Packet* resting_ = nullptr;
  Roster<Packet> sends_;
  std::vector<std::shared_ptr<Scout>> scouts_;
};

}  // namespace weft::link
