#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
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
  class Handler {
   public:
    // Returns false if the packet is malformed.
    virtual bool OnPacket(LocalRail rail, std::span<const std::byte> bytes) = 0;
    virtual void OnSendError(Peer& peer, const Path& path, PacketKind kind, PacketSeq sequence,
                             const fabric::OpError& error) = 0;
    // PostReceives has to be called again.
    virtual void OnRepostFailed() = 0;

   protected:
    ~Handler() = default;
  };

  struct Limits {
    size_t packet_size;
    size_t sends_in_flight;
  };

  static absl::StatusOr<std::unique_ptr<ControlEndpoint>> Create(fabric::Rail& rail,
                                                                 LocalRail index, Limits limits,
                                                                 Handler& handler,
                                                                 WorkerStats& stats, Log& log);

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
  void CloseAuxEndpointsUnless(absl::FunctionRef<bool(const AuxEndpoint&)> in_use);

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
    PacketSeq sequence;
    uint32_t index = 0;
  };
  using Pool = Freelist<Packet>;

  ControlEndpoint(fabric::Rail& rail, LocalRail index, Limits limits, Handler& handler,
                  WorkerStats& stats, Log& log, Pool pool);

  static void OnSent(fabric::OpContext& operation, size_t, const fabric::OpError* error);
  static void OnReceived(fabric::OpContext& operation, size_t length, const fabric::OpError* error);

  void Repost(Packet& packet);
  bool PostReceive(Packet& packet);
  fabric::Endpoint& EndpointFor(const Path& path) const {
    return path.aux_route.aux != nullptr ? path.aux_route.aux->endpoint : endpoint_;
  }
  static fi_addr_t IndexFor(const Path& path) {
    return path.aux_route.aux != nullptr ? path.aux_route.index : path.control.fi_addr();
  }

  fabric::Rail& rail_;
  fabric::Endpoint& endpoint_;
  const LocalRail index_;
  const Limits limits_;
  const size_t max_inject_size_;
  Handler& handler_;
  WorkerStats& stats_;
  telemetry::TrafficCount& sent_;
  Log& log_;

  Pool pool_;
  Pool::Cache cache_;
  std::vector<Pool::Handle> receives_;
  std::vector<Packet*> unposted_;
  Packet* pending_repost_ = nullptr;
  InflightSet<Packet> sends_;
  std::vector<std::unique_ptr<AuxEndpoint>> aux_endpoints_;
};

// A worker's control endpoints, one for each rail.
class ControlEndpoints {
 public:
  void Add(std::unique_ptr<ControlEndpoint> endpoint) { all_.push_back(std::move(endpoint)); }
  ControlEndpoint* operator[](LocalRail rail) const { return all_[Index(rail)].get(); }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

 private:
  std::vector<std::unique_ptr<ControlEndpoint>> all_;
};

}  // namespace weft::control
