#pragma once

#include <array>
#include <memory>
#include <vector>

#include "protocols/link/handle.h"
#include "protocols/link/watch.h"

namespace weft::link {

// One station's peers, and the records to and from them. Not thread-safe. The rails must be shut
// before the link is destroyed.
class Link final : Port::Client, Pinned {
 public:
  class Client : public Fence::Observer {
   public:
    // A peer has named the listener that it is about to connect to.
    virtual void OnCaller(Peer& peer, Token listener) = 0;
    virtual void OnRecord(Peer& peer, const Record& record) = 0;
    // A packet is about to leave for a peer with `has_riders`: the last chance to Send in it.
    virtual void OnDeparture(Peer& peer) = 0;
    // Called once per peer, with its `loss` set.
    virtual void OnPeerLost(Peer& peer) = 0;

   protected:
    ~Client() = default;
  };

  // Packets are as near to the size in `options` as the rails allow.
  static absl::StatusOr<std::unique_ptr<Link>> Create(const fabric::Rails& rails, Options options,
                                                      Meter& meter, Log& log);

  // The next Flush begins to receive.
  void Start(Client& client) { client_ = &client; }

  EndpointId id() const { return hub_.id; }
  std::vector<std::string> ControlAddresses() const;
  // Whether any peer's traffic goes over that rail of ours.
  bool Uses(size_t rail) const;
  // The peer that a handle names. Records to it wait until a path has been found.
  std::shared_ptr<Peer> Dial(const Handle& handle);

  // Queues a record for the next Flush; its body goes on with `payload`. False if it is dropped,
  // as it is for a lost peer and after the goodbye.
  [[gnu::always_inline]] bool Send(Peer& peer, const Record& record,
                                   std::span<const std::byte> payload = {}) {
    if (peer.loss || said_goodbye_) [[unlikely]] {
      return false;
    }
    peer.channel.Queue(record, payload);
    ScheduleFlush(peer);
    return true;
  }
  // Has the next Flush visit `peer`, and so take its riders.
  void ScheduleFlush(Peer& peer) {
    if (!peer.awaits_flush) ListForFlush(peer);
  }
  // Sends a small record at once and by the shortest way, if nothing else waits for that peer.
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
  // Flushes to one peer now.
  void Hurry(Peer& peer);
  // Gives up on a peer for good, and tells it so. The first cause stands.
  const Loss& Lose(Peer& peer, const absl::Status& cause, Instant silent_since = Clock::now());

  // Something may be waiting on `peer`, so its silence is to be noticed.
  void KeepWatch(Peer& peer) {
    if (!peer.watched) [[unlikely]] {
      watch_.Add(peer);
    }
  }
  // To be called often, and never from a handler: it may poll.
  void Tick(Instant now);

  void AllowCudaCalls(bool allowed) { hub_.may_call_cuda = allowed; }
  // For a caller's first use after a round of the keeper.
  void RebindGpuMemory() {
    fence_.RebindGpuMemory();
    has_chores_ |= fence_.busy();
  }

  // For a protocol that writes.
  const Fence& fence() const { return fence_; }
  Epoch EpochOf(size_t rail) const { return hub_.epochs[rail]; }
  // A write to that epoch of the path's far end may or may not have landed, or may yet.
  void DoubtWrite(Peer& peer, Path& path, Epoch epoch, const absl::Status& error);
  // Fences the rails that hold writes to it which will not end: all, if it is lost.
  void AbandonHopelessWrites(Peer& peer);

  // Whether it has work that only polling gets done.
  bool busy() const { return greeter_.busy() || fence_.busy(); }
  bool wants_flush() const { return !unflushed_.empty() || has_chores_; }
  // Never from a handler.
  void Flush();
  // For after a poll that found nothing.
  void UseIdleTime() {
    for (const auto& port : hub_.ports) port->PostResting();
  }

  // For the protocol to call with each send that may be done before it has arrived.
  void NoteDataSent(Peer& peer) {
    ++peer.confirmation.sends;
    if (!peer.noted) [[unlikely]] {
      ListUnconfirmed(peer);
    }
  }
  // Asks one peer to confirm all that it has been sent, or each that has been sent data since.
  void SeekConfirmation(Peer& peer, Instant now);
  void SeekConfirmations(Instant now);
  // Asks those that have been sent something that is due on leaving.
  void PrepareToLeave(Instant now);
  // Whether a peer that is not lost has yet to confirm sends about which it has been asked. From
  // now on, such a peer is lost if it stays silent.
  bool AwaitDeliveries();
  // Says once for each lost peer which sends it has never confirmed. An abort has not waited for
  // the other peers, so it names those too.
  void ReportUndelivered(bool aborting);
  // Says that an abort has stopped waiting for a peer that is not lost.
  void ReportUnconfirmed(const Peer& peer);
  // Whether a send or a receive is waiting for any peer.
  bool HasRequests(Instant now) { return watch_.HasRequests(now); }
  // Since when `peer` has owed an echo, and the latest such time among all peers.
  static std::optional<Instant> AwaitingConfirmationSince(const Peer& peer);
  std::optional<Instant> LatestAwaitedConfirmation() const;

  // Tells every peer that this endpoint is closing. No record follows that one.
  void SayGoodbye(bool writes_ended);
  // Whether the provider has taken and finished every record.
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
  // False if a packet is still due.
  bool FlushTo(Peer& peer);
  PacketHeader HeaderFor(const Peer& peer, const Path& path, const Channel::Packet& content) const {
    return {kMagic,  peer.version, PacketKind::kRecords, path.rails.local,
            hub_.id, peer.id,      content.sequence,     content.acknowledged};
  }
  const Loss& MarkLost(Peer& peer, Loss loss);

  Client* client_ = nullptr;
  bool said_goodbye_ = false;
  // Receives to post, or greetings or a fence under way.
  bool has_chores_ = true;
  Hub hub_;
  Greeter greeter_{hub_};
  Pathfinder pathfinder_{hub_, greeter_};
  Fence fence_{hub_, greeter_};
  Watch watch_{hub_, pathfinder_, fence_};

  // Borrowed from the hub, which gives one up only after taking it out of these.
  Peer* latest_sender_ = nullptr;
  std::vector<Peer*> unflushed_;
  std::vector<EndpointId> unconfirmed_;
};

}  // namespace weft::link
