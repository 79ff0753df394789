#pragma once

#include <array>
#include <memory>
#include <vector>

#include "protocols/control/connect_handle.h"
#include "protocols/control/liveness_monitor.h"

namespace weft::control {

// A worker's control plane: its peers, a reliable stream of records to each, and their liveness and
// failover. Not thread-safe. The rails must be closed before it is destroyed.
class ControlPlane final : ControlEndpoint::Client, NonMovable {
 public:
  class Client : public EndpointReset::Observer {
   public:
    // A peer's hello has named the listener that the peer is about to connect to.
    virtual void OnConnectHint(Peer& peer, ConnId listener) = 0;
    virtual void OnRecord(Peer& peer, const Record& record) = 0;
    // A packet is about to go to a peer with `has_piggyback`. Records sent now still join it.
    virtual void OnBeforeSend(Peer& peer) = 0;
    // Called once per peer, after its `failure` is set.
    virtual void OnPeerLost(Peer& peer) = 0;

   protected:
    ~Client() = default;
  };

  // The packet size in `options` is clamped to what the rails and the wire format allow.
  static absl::StatusOr<std::unique_ptr<ControlPlane>> Create(const fabric::Rails& rails,
                                                              Options options, WorkerStats& stats,
                                                              Log& log);

  // The next SendPending posts the receives.
  void Start(Client& client) { client_ = &client; }

  WorkerId id() const { return hub_.id; }
  std::vector<std::string> ControlAddresses() const;
  // Whether any live peer has an active path on this local rail.
  bool UsesRail(size_t rail) const;
  // Returns the peer that `handle` names, and starts probing it. Records to the peer stay queued
  // until a path is up.
  std::shared_ptr<Peer> Connect(const ConnectHandle& handle);

  // Queues a record for the next SendPending; `payload` is appended to its body. Returns false, and
  // drops the record, if the peer is lost or we have disconnected.
  [[gnu::always_inline]] bool Send(Peer& peer, const Record& record,
                                   std::span<const std::byte> payload = {}) {
    if (peer.failure || disconnected_) [[unlikely]] {
      return false;
    }
    peer.channel.Queue(record, payload);
    ScheduleSend(peer);
    return true;
  }
  // Makes the next SendPending send to `peer`, including its piggybacked records.
  void ScheduleSend(Peer& peer) {
    if (!peer.in_send_list) AddToSendList(peer);
  }
  // Sends a small record at once with fi_inject. Returns false, having done nothing, if it is too
  // large, if other records are waiting for the peer, or if the provider refuses it.
  [[gnu::always_inline]] bool TryInject(Peer& peer, const Record& record,
                                        std::span<const std::byte> payload) {
    const size_t size =
        sizeof(PacketHeader) + sizeof(RecordHeader) + record.body.size() + payload.size();
    const Path* path = peer.control_path;
    if (path == nullptr || peer.has_piggyback || !peer.channel.can_bypass() || peer.failure ||
        disconnected_) {
      return false;
    }
    ControlEndpoint& endpoint = *hub_.endpoints[path->rails.local];
    if (size > endpoint.max_inject_size() || path->backoff.active()) return false;
    alignas(PacketHeader) std::array<std::byte, ControlEndpoint::kMaxInjectSize> packet;
    const PacketHeader header = HeaderFor(peer, *path, peer.channel.NextBypassPacket());
    Encode(record, payload, WriteBytes(BytesOf(header), packet.data()));
    if (!endpoint.Inject(*path, std::span(packet).first(size))) return false;
    peer.channel.Queue(record, payload);
    peer.channel.MarkBypassed();
    return true;
  }
  // Sends the peer's queued records without waiting for SendPending.
  void SendNow(Peer& peer);
  // Declares the peer lost for good, and sends it a kReset. The first cause is kept.
  const PeerFailure& FailPeer(Peer& peer, const absl::Status& cause,
                              Instant silent_since = Clock::now());

  // Starts liveness monitoring of `peer`. Call it whenever an operation may be waiting on the peer.
  void Monitor(Peer& peer) {
    if (!peer.monitored) [[unlikely]] {
      monitor_.Add(peer);
    }
  }
  // Runs the liveness monitor. Call it often, but never from a completion handler: it may poll.
  void Tick(Instant now);

  void AllowCudaCalls(bool allowed) { hub_.may_call_cuda = allowed; }
  // Call it on the application's first use of the worker after a pass of the progress thread.
  void RebindGpuMemory() {
    endpoint_reset_.RebindGpuMemory();
    has_deferred_work_ |= endpoint_reset_.busy();
  }

  // For protocols that use RMA.
  const EndpointReset& endpoint_reset() const { return endpoint_reset_; }
  Epoch EpochOf(size_t rail) const { return hub_.epochs[rail]; }
  // Reports a write to `epoch` of the path's remote endpoint that may have landed, or still may.
  // Asks the peer to reset that endpoint, and on an `error` backs the path off.
  void OnUnconfirmedWrite(Peer& peer, Path& path, Epoch epoch, const absl::Status& error);
  // Resets the endpoints with writes to `peer` that will not complete: those on paths that are
  // down, or all if the peer is lost.
  void AbandonStuckWrites(Peer& peer);

  // Whether a hello or an endpoint reset is in progress, which needs polling.
  bool busy() const { return prober_.busy() || endpoint_reset_.busy(); }
  bool has_pending_work() const { return !send_list_.empty() || has_deferred_work_; }
  // Runs deferred work and sends the packets that are due. Never call it from a completion handler.
  void SendPending();
  // Call it after a poll that found no completion.
  void OnIdlePoll() {
    for (const auto& endpoint : hub_.endpoints) endpoint->RepostLastReceive();
  }

  // The protocol calls this for each send that may complete before it has been delivered.
  void OnDataSent(Peer& peer) {
    ++peer.delivery_ack.sends;
    if (!peer.sends_tracked) [[unlikely]] {
      AddToAckList(peer);
    }
  }
  // Request a delivery ack from one peer, or from each peer with sends that no request covers yet.
  void RequestDeliveryAck(Peer& peer, Instant now);
  void RequestDeliveryAcks(Instant now);
  // Requests a delivery ack from each peer with `request_on_disconnect`.
  void RequestFinalAcks(Instant now);
  // Returns whether a live peer still owes a requested delivery ack for sends. From this call on,
  // such a peer is subject to the peer timeout. Does not block.
  bool RequireDeliveryAcks();
  // Logs, once per lost peer, how many sends it never acked. An abort does not wait for live peers
  // either, so with `aborting` those that owe an ack are logged too.
  void ReportUndelivered(bool aborting);
  // Logs that an abort has stopped waiting for a live peer's delivery ack.
  void ReportUnacked(const Peer& peer);
  // Whether a send or a receive is waiting for any peer.
  bool HasRequests(Instant now) { return monitor_.HasRequests(now); }
  // Return since when `peer` has owed a delivery ack, if it does; and the latest such time of any
  // peer.
  static std::optional<Instant> AckWaitStart(const Peer& peer);
  std::optional<Instant> LatestAckWaitStart() const;

  // Sends kDisconnect to every peer. No record follows it.
  void SendDisconnect(bool writes_ended);
  // Whether every record has been posted, and its send has completed.
  bool drained() const;
  void CancelReceives() {
    for (const auto& endpoint : hub_.endpoints) endpoint->CancelReceives();
  }

 private:
  ControlPlane(const fabric::Rails& rails, Options options, WorkerStats& stats, Log& log);

  bool OnPacket(const ControlEndpoint& endpoint, std::span<const std::byte> bytes) override;
  void OnSendError(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                   const fabric::OpError& error) override;
  void OnRepostFailed() override { has_deferred_work_ = true; }

  std::shared_ptr<Peer> GetOrCreatePeer(WorkerId id, uint16_t version);
  bool OnHelloMessage(RailPair rails, const PacketHeader& header, std::span<const std::byte> body);
  bool OnRecords(Peer& peer, RailPair rails, const ReliableChannel::Packet& packet);
  void OnControlRecord(Peer& peer, const Record& record);
  void AddToSendList(Peer& peer);
  void AddToAckList(Peer& peer);
  void RunDeferred();
  // Returns false if a packet is still due.
  bool SendPendingTo(Peer& peer);
  PacketHeader HeaderFor(const Peer& peer, const Path& path,
                         const ReliableChannel::Packet& packet) const {
    return {kMagic,  peer.version, PacketKind::kRecords, path.rails.local,
            hub_.id, peer.id,      packet.sequence,      packet.acknowledged};
  }
  const PeerFailure& MarkPeerLost(Peer& peer, PeerFailure failure);

  Client* client_ = nullptr;
  bool disconnected_ = false;
  // There are receives to post, or a hello or an endpoint reset is in progress.
  bool has_deferred_work_ = true;
  Hub hub_;
  Prober prober_{hub_};
  PathSelector path_selector_{hub_, prober_};
  EndpointReset endpoint_reset_{hub_, prober_};
  LivenessMonitor monitor_{hub_, path_selector_, endpoint_reset_};

  // Not owned. A peer is removed from these before it is erased from `hub_.peers`.
  Peer* latest_sender_ = nullptr;
  std::vector<Peer*> send_list_;
  // Peers that may need a delivery ack request.
  std::vector<WorkerId> ack_list_;
};

}  // namespace weft::control
