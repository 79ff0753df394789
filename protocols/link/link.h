#pragma once

#include <array>
#include <memory>
#include <vector>

#include "protocols/link/handle.h"
#include "protocols/link/watch.h"

namespace weft::link {

// A worker's control plane: its peers, a reliable stream of records to each, and their liveness and
// failover. Not thread-safe. The rails must be closed before it is destroyed.
class Link final : Port::Client, Pinned {
 public:
  class Client : public Fence::Observer {
   public:
    // A peer's hello has named the listener that the peer is about to connect to.
    virtual void OnCaller(Peer& peer, Token listener) = 0;
    virtual void OnRecord(Peer& peer, const Record& record) = 0;
    // A packet is about to go to a peer with `has_piggyback`. Records sent now still join it.
    virtual void OnDeparture(Peer& peer) = 0;
    // Called once per peer, after its `failure` is set.
    virtual void OnPeerLost(Peer& peer) = 0;

   protected:
    ~Client() = default;
  };

  // The packet size in `options` is clamped to what the rails and the wire format allow.
  static absl::StatusOr<std::unique_ptr<Link>> Create(const fabric::Rails& rails, Options options,
                                                      Meter& meter, Log& log);

  // The next SendPending posts the receives.
  void Start(Client& client) { client_ = &client; }

  EndpointId id() const { return hub_.id; }
  std::vector<std::string> ControlAddresses() const;
  // Whether any live peer has an active path on this local rail.
  bool Uses(size_t rail) const;
  // Returns the peer that `handle` names, and starts probing it. Records to the peer stay queued
  // until a path is up.
  std::shared_ptr<Peer> Dial(const Handle& handle);

  // Queues a record for the next SendPending; `payload` is appended to its body. Returns false, and
  // drops the record, if the peer is lost or we have disconnected.
  [[gnu::always_inline]] bool Send(Peer& peer, const Record& record,
                                   std::span<const std::byte> payload = {}) {
    if (peer.loss || said_goodbye_) [[unlikely]] {
      return false;
    }
    peer.channel.Queue(record, payload);
    ScheduleFlush(peer);
    return true;
  }
  // Makes the next SendPending send to `peer`, including its piggybacked records.
  void ScheduleFlush(Peer& peer) {
    if (!peer.awaits_flush) ListForFlush(peer);
  }
  // Sends a small record at once with fi_inject. Returns false, having done nothing, if it is too
  // large, if other records are waiting for the peer, or if the provider refuses it.
  [[gnu::always_inline]] bool TryExpress(Peer& peer, const Record& record,
                                         std::span<const std::byte> payload) {
    const size_t size =
        sizeof(PacketHeader) + sizeof(RecordHeader) + record.body.size() + payload.size();
    const Path* path = peer.control;
    if (path == nullptr || peer.has_riders || !peer.channel.clear() || peer.loss || said_goodbye_) {
      return false;
    }
    Port& port = *hub_.ports[path->rails.local];
    if (size > port.largest_injected() || path->pacer.refused()) return false;
    alignas(PacketHeader) std::array<std::byte, Port::kLargestInjected> packet;
    const PacketHeader header = HeaderFor(peer, *path, peer.channel.NextBypassing());
    Encode(record, payload, Emit(BytesOf(header), packet.data()));
    if (!port.Inject(*path, std::span(packet).first(size))) return false;
    peer.channel.Queue(record, payload);
    peer.channel.MarkBypassed();
    return true;
  }
  // Sends the peer's queued records without waiting for SendPending.
  void Hurry(Peer& peer);
  // Declares the peer lost for good, and sends it a kReset. The first cause is kept.
  const Loss& Lose(Peer& peer, const absl::Status& cause, Instant silent_since = Clock::now());

  // Starts liveness monitoring of `peer`. Call it whenever an operation may be waiting on the peer.
  void KeepWatch(Peer& peer) {
    if (!peer.watched) [[unlikely]] {
      watch_.Add(peer);
    }
  }
  // Runs the liveness monitor. Call it often, but never from a completion handler: it may poll.
  void Tick(Instant now);

  void AllowCudaCalls(bool allowed) { hub_.may_call_cuda = allowed; }
  // Call it on the application's first use of the worker after a pass of the progress thread.
  void RebindGpuMemory() {
    fence_.RebindGpuMemory();
    has_chores_ |= fence_.busy();
  }

  // For protocols that use RMA.
  const Fence& fence() const { return fence_; }
  Epoch EpochOf(size_t rail) const { return hub_.epochs[rail]; }
  // Reports a write to `epoch` of the path's remote endpoint that may have landed, or still may.
  // Asks the peer to reset that endpoint, and on an `error` backs the path off.
  void DoubtWrite(Peer& peer, Path& path, Epoch epoch, const absl::Status& error);
  // Resets the endpoints with writes to `peer` that will not complete: those on paths that are
  // down, or all if the peer is lost.
  void AbandonHopelessWrites(Peer& peer);

  // Whether a hello or an endpoint reset is in progress, which needs polling.
  bool busy() const { return greeter_.busy() || fence_.busy(); }
  bool wants_flush() const { return !unflushed_.empty() || has_chores_; }
  // Runs deferred work and sends the packets that are due. Never call it from a completion handler.
  void Flush();
  // Call it after a poll that found no completion.
  void UseIdleTime() {
    for (const auto& port : hub_.ports) port->PostResting();
  }

  // The protocol calls this for each send that may complete before it has been delivered.
  void NoteDataSent(Peer& peer) {
    ++peer.confirmation.sends;
    if (!peer.noted) [[unlikely]] {
      ListUnconfirmed(peer);
    }
  }
  // Request a delivery ack from one peer, or from each peer with sends that no request covers yet.
  void SeekConfirmation(Peer& peer, Instant now);
  void SeekConfirmations(Instant now);
  // Requests a delivery ack from each peer with `request_on_disconnect`.
  void PrepareToLeave(Instant now);
  // Returns whether a live peer still owes a requested delivery ack for sends. From this call on,
  // such a peer is subject to the peer timeout. Does not block.
  bool AwaitDeliveries();
  // Logs, once per lost peer, how many sends it never acked. An abort does not wait for live peers
  // either, so with `aborting` those that owe an ack are logged too.
  void ReportUndelivered(bool aborting);
  // Logs that an abort has stopped waiting for a live peer's delivery ack.
  void ReportUnconfirmed(const Peer& peer);
  // Whether a send or a receive is waiting for any peer.
  bool HasRequests(Instant now) { return watch_.HasRequests(now); }
  // Return since when `peer` has owed a delivery ack, if it does; and the latest such time of any
  // peer.
  static std::optional<Instant> AwaitingConfirmationSince(const Peer& peer);
  std::optional<Instant> LatestAwaitedConfirmation() const;

  // Sends kDisconnect to every peer. No record follows it.
  void SayGoodbye(bool writes_ended);
  // Whether every record has been posted, and its send has completed.
  bool drained() const;
  void CancelReceives() {
    for (const auto& port : hub_.ports) port->CancelReceives();
  }

 private:
  Link(const fabric::Rails& rails, Options options, Meter& meter, Log& log);

  bool OnPacket(const Port& port, std::span<const std::byte> bytes) override;
  void OnUndelivered(Peer& peer, const Path& path, PacketKind kind, uint32_t sequence,
                     const fabric::OperationError& error) override;
  void OnReceiveRefused() override { has_chores_ = true; }

  std::shared_ptr<Peer> Meet(EndpointId id, uint16_t version);
  bool OnGreeting(RailPair rails, const PacketHeader& header, std::span<const std::byte> body);
  bool OnRecords(Peer& peer, RailPair rails, const Channel::Packet& packet);
  void OnOwnRecord(Peer& peer, const Record& record);
  void ListForFlush(Peer& peer);
  void ListUnconfirmed(Peer& peer);
  void DoChores();
  // Returns false if a packet is still due.
  bool FlushTo(Peer& peer);
  PacketHeader HeaderFor(const Peer& peer, const Path& path, const Channel::Packet& content) const {
    return {kMagic,  peer.version, PacketKind::kRecords, path.rails.local,
            hub_.id, peer.id,      content.sequence,     content.acknowledged};
  }
  const Loss& MarkLost(Peer& peer, Loss loss);

  Client* client_ = nullptr;
  bool said_goodbye_ = false;
  // There are receives to post, or a hello or an endpoint reset is in progress.
  bool has_chores_ = true;
  Hub hub_;
  Greeter greeter_{hub_};
  Pathfinder pathfinder_{hub_, greeter_};
  Fence fence_{hub_, greeter_};
  Watch watch_{hub_, pathfinder_, fence_};

  // Not owned. A peer is removed from these before it is erased from `hub_.peers`.
  Peer* latest_sender_ = nullptr;
  std::vector<Peer*> unflushed_;
  // Peers that may need a delivery ack request.
  std::vector<EndpointId> unconfirmed_;
};

}  // namespace weft::link
