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

// An extra endpoint for sending control packets over a fresh tcp connection. After an outage the
// kernel may take minutes to retry a connection, and the provider never opens a second one between
// the same two endpoints. Paths that reconnect at about the same time share an auxiliary endpoint,
// which closes once no path uses it.
struct Scout {
  fabric::Endpoint& endpoint;
  const Instant opened_at;
  std::vector<fabric::AddressBook::Route> routes;
};

// Sends and receives packets on one rail's control endpoint. They are untagged and have their own
// buffers, so unexpected data messages cannot starve them. Not thread-safe. The rail must be closed
// before this object is destroyed.
class Port : Pinned {
 public:
  class Client {
   public:
    // Returns false if the packet is malformed.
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

  // Whether there are receives that the provider has not accepted. At first that is all of them.
  bool has_unposted() const { return !unposted_.empty(); }
  void PostReceives();
  // Reposts the receive that completed last. To keep that off the latency path, it waits for this
  // call or for the next completion.
  void PostResting() {
    if (resting_ != nullptr) PostAgain(*std::exchange(resting_, nullptr));
  }

  // Call it just before the rail is closed.
  void CancelReceives();

  // Returns false if the send must be retried.
  bool Send(Peer& peer, Path& path, const PacketHeader& header, std::span<const std::byte> body);
  // Inject is cheaper than Send, but reports neither a completion nor a later error. It returns
  // false if the provider refuses the packet.
  static constexpr size_t kLargestInjected = 256;
  size_t largest_injected() const { return largest_injected_; }
  bool Inject(const Path& path, std::span<const std::byte> packet) {
    if (!EndpointFor(path).Inject(packet, IndexFor(path)).posted()) return false;
    sent_.Add(packet.size());
    return true;
  }
  // Whether records that can still reach their peer are posted.
  bool sending_records() const;

  // Moves the path's control packets to a new connection to `address`, from an auxiliary endpoint.
  // Packets sent over the old connection may be lost.
  absl::Status Renew(Path& path, const fabric::Address& address, Instant now);
  // Closing an endpoint polls the CQ.
  void CloseUnusedScouts();

 private:
  // The packet's bytes follow this struct in the pool entry.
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
