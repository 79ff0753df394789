#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/freelist.h"
#include "core/inflight_set.h"
#include "fabric/ofi/rail.h"
#include "protocols/control/worker_stats.h"

namespace weft::control {

// An extra endpoint for sending control packets over a fresh tcp connection. After an outage the
// kernel may take minutes to retry a connection, and the provider never opens a second one between
// the same two endpoints. Paths that reconnect at about the same time share an auxiliary endpoint,
// which closes once no path uses it.
struct AuxEndpoint {
  fabric::Endpoint& endpoint;
  const Instant opened_at;
  std::vector<fabric::AddressVector::AvEntry> av_entries;
};

// Sends and receives packets on one rail's control endpoint. They are untagged and have their own
// buffers, so unexpected data messages cannot starve them. Not thread-safe. The rail must be closed
// before this object is destroyed.
class ControlEndpoint : NonMovable {
 public:
  class Client {
   public:
    // Returns false if the packet is malformed.
    virtual bool OnPacket(const ControlEndpoint& endpoint, std::span<const std::byte> bytes) = 0;
    virtual void OnSendError(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                             const fabric::OpError& error) = 0;
    // PostReceives has to be called again.
    virtual void OnRepostFailed() = 0;

   protected:
    ~Client() = default;
  };

  struct Limits {
    size_t packet_size;
    size_t sends_in_flight;
  };

  static absl::StatusOr<std::unique_ptr<ControlEndpoint>> Create(fabric::Rail& rail, uint8_t index,
                                                                 Limits limits, Client& client,
                                                                 WorkerStats& stats, Log& log);

  uint8_t rail() const { return index_; }

  // Whether there are receives that the provider has not accepted. At first that is all of them.
  bool has_unposted() const { return !unposted_.empty(); }
  void PostReceives();
  // Reposts the receive that completed last. To keep that off the latency path, it waits for this
  // call or for the next completion.
  void RepostLastReceive() {
    if (pending_repost_ != nullptr) Repost(*std::exchange(pending_repost_, nullptr));
  }

  // Call it just before the rail is closed.
  void CancelReceives();

  // Returns false if the send must be retried.
  bool Send(Peer& peer, Path& path, const PacketHeader& header, std::span<const std::byte> body);
  // Inject is cheaper than Send, but reports neither a completion nor a later error. It returns
  // false if the provider refuses the packet.
  static constexpr size_t kMaxInjectSize = 256;
  size_t max_inject_size() const { return max_inject_size_; }
  bool Inject(const Path& path, std::span<const std::byte> packet) {
    if (!EndpointFor(path).Inject(packet, IndexFor(path)).posted()) return false;
    sent_.Add(packet.size());
    return true;
  }
  // Whether records that can still reach their peer are posted.
  bool sending_records() const;

  // Moves the path's control packets to a new connection to `address`, from an auxiliary endpoint.
  // Packets sent over the old connection may be lost.
  absl::Status Reconnect(Path& path, const fabric::Address& address, Instant now);
  // Closing an endpoint polls the CQ.
  void CloseUnusedAuxEndpoints();

 private:
  // The packet's bytes follow this struct in the pool entry.
  struct Packet : fabric::OpContext {
    Packet(Handler on_completion, ControlEndpoint& owner)
        : OpContext(on_completion), control_endpoint(owner) {}
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    ControlEndpoint& control_endpoint;
    std::shared_ptr<Peer> peer;
    Path* path = nullptr;
    const fabric::Endpoint* via = nullptr;
    PacketKind kind = PacketKind::kRecords;
    uint32_t sequence = 0;
    uint32_t index = 0;
  };
  using Pool = Freelist<Packet>;

  ControlEndpoint(fabric::Rail& rail, uint8_t index, Limits limits, Client& client,
                  WorkerStats& stats, Log& log, Pool pool);

  static void OnSent(fabric::OpContext& operation, size_t, const fabric::OpError* error);
  static void OnReceived(fabric::OpContext& operation, size_t length, const fabric::OpError* error);

  void Repost(Packet& packet);
  bool PostReceive(Packet& packet);
  fabric::Endpoint& EndpointFor(const Path& path) const {
    return path.aux_route.aux ? path.aux_route.aux->endpoint : endpoint_;
  }
  static fi_addr_t IndexFor(const Path& path) {
    return path.aux_route.aux ? path.aux_route.index : path.control.fi_addr();
  }

  fabric::Rail& rail_;
  fabric::Endpoint& endpoint_;
  const uint8_t index_;
  const Limits limits_;
  const size_t max_inject_size_;
  Client& client_;
  WorkerStats& stats_;
  telemetry::TrafficCount& sent_;
  Log& log_;

  Pool pool_;
  Pool::Cache cache_;
  std::vector<Pool::Handle> receives_;
  std::vector<Packet*> unposted_;
  Packet* pending_repost_ = nullptr;
  InflightSet<Packet> sends_;
  std::vector<std::shared_ptr<AuxEndpoint>> aux_endpoints_;
};

}  // namespace weft::control
