#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/freelist.h"
#include "core/roster.h"
#include "fabric/endpoint.h"
#include "protocols/link/peer.h"

namespace weft::link {

// Packets in and out of one rail's control endpoint. They are untagged and in buffers of the port's
// own, so no amount of unmatched data can crowd them out. Not thread-safe. The rail must be shut
// before the port is destroyed.
class Port : Pinned {
 public:
  class Client {
   public:
    // False if the bytes are not a packet for this station.
    virtual bool OnPacket(const Port& port, std::span<const std::byte> bytes) = 0;
    virtual void OnUndelivered(Peer& peer, Path& path, PacketKind kind,
                               const absl::Status& cause) = 0;
    // PostReceives has to be called again.
    virtual void OnReceiveRefused() = 0;

   protected:
    ~Client() = default;
  };

  // After kFailed the client has been told.
  enum class Outcome { kSent, kTryLater, kFailed };

  struct Limits {
    size_t packet_size;
    size_t sends_in_flight;
  };

  static absl::StatusOr<std::unique_ptr<Port>> Create(fabric::Endpoint& endpoint, uint8_t rail,
                                                      Limits limits, Client& client, Log& log);

  uint8_t rail() const { return rail_; }

  // Receives that the provider has not taken yet. At first that is all of them.
  bool has_unposted() const { return !unposted_.empty(); }
  void PostReceives();
  // The packet that was read last is posted again only now, or with the next: its reader has better
  // things to do first.
  void PostResting() {
    if (resting_ != nullptr) PostAgain(*std::exchange(resting_, nullptr));
  }

  Outcome Send(Peer& peer, Path& path, const PacketHeader& header, std::span<const std::byte> body);
  // Costs less, but neither its end nor a failure is reported. False if the provider did not take
  // it.
  static constexpr size_t kLargestInjected = 256;
  size_t largest_injected() const { return largest_injected_; }
  bool Inject(const Path& path, std::span<const std::byte> packet) {
    return endpoint_.Inject(packet, path.control.index()).posted();
  }
  // Whether records to a peer that is not lost are still with the provider.
  bool sending_records() const;

 private:
  // Its bytes follow it in the pool.
  struct Packet : fabric::Operation {
    Packet(Handler on_completion, Port& owner) : Operation(on_completion), port(owner) {}
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    Port& port;
    std::shared_ptr<Peer> addressee;
    Path* path = nullptr;
    PacketKind kind = PacketKind::kRecords;
    uint32_t place = 0;
  };
  using Pool = Freelist<Packet>;

  Port(fabric::Endpoint& endpoint, uint8_t rail, Limits limits, Client& client, Log& log,
       Pool pool);

  static void OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error);
  static void OnReceived(fabric::Operation& operation, size_t length,
                         const fabric::OperationError* error);

  void PostAgain(Packet& packet);
  bool PostReceive(Packet& packet);
  Outcome Judge(fabric::PostResult result, Peer& peer, Path& path, PacketKind kind);

  fabric::Endpoint& endpoint_;
  const uint8_t rail_;
  const Limits limits_;
  const size_t largest_injected_;
  Client& client_;
  Log& log_;

  Pool pool_;
  Pool::Cache cache_;
  std::vector<Pool::Handle> receives_;
  std::vector<Packet*> unposted_;
  Packet* resting_ = nullptr;
  Roster<Packet> sends_;
};

}  // namespace weft::link
