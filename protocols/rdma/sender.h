#pragma once

#include "protocols/rdma/lanes.h"
#include "protocols/rdma/stream.h"

namespace weft::rdma {

// Starts each tag's messages in order; they may complete in any order. A message from or to GPU
// memory never counts as small.
//
//   message  has                goes                 and completes when
//   small    a CTS or a credit  in an eager record   that record is sent
//   any      a CTS              as striped writes    all stripes are delivered, and the FIN is sent
//                                                    (none is needed if the immediates suffice)
//   any      neither            into a wait queue; if it stalls there, an RTS is sent
class Sender final : public Stream, Write::Owner {
 public:
  Sender(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
         link::Features features, const Terms& terms);
  ~Sender() override { partner().Forget(*this); }

  Blame Send(std::byte* data, size_t size, int tag, Registration* registration,
             void*& ticket) noexcept override;
  Blame Test(Verdict verdict, Request& request) noexcept override;
  Ticket PostAtOnce(const Message& message);
  bool IsDone(const Request& request) const;
  // Frees a request that completed successfully, and reports its size.
  Blame Recycle(Request& request, Verdict verdict);

  void Settle(Request& request) override;
  Blame Retire(Request& request, Verdict verdict) override;
  bool HasQueued() const override { return waiting_ != 0; }
  void Stop(const absl::Status& reason) override;
  bool LendsBuffers() const override { return writing_ != 0; }
  bool OwesDelivery() const override { return !receiver_closed_; }
  void Survey(link::Wait& wait, Instant now) override;

  // Returns false if the record is malformed.
  [[nodiscard]] bool OnRecord(const link::Record& record);
  // Fails every unfinished send.
  void Abandon(const absl::Status& reason);

 private:
  struct Lane {
    int tag() const { return own_tag; }
    bool idle() const { return waiting.empty() && adverts.empty(); }
    Bookmark bookmark() const { return place; }
    void Resume(int tag, Bookmark bookmark) {
      own_tag = tag;
      place = bookmark;
    }
    void Step() {
      ++place.next;
      if (place.wanted != 0) --place.wanted;
    }

    int own_tag = 0;
    // The sequence number of the next message to start, and how far the last RTS reaches.
    Bookmark place;
    // CTS entries for that message and its successors, in order.
    Fifo<Advert> adverts;
    Fifo<Outgoing*> waiting;
    std::optional<Instant> stuck_since;
  };

  absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) override;
  void Advance(Instant now) override;
  bool unhindered() const override { return !stopped(); }
  void OnWriteEnded(Write& write) override;
  void OnWriteDoubted(Write& write) override;
  void OnPieceDelivered(Write& write, PieceSum sum) override;

  bool OnAdvert(int tag, std::span<const std::byte> body);
  bool OnStanding(int tag, std::span<const std::byte> body);
  bool OnRetarget(int tag, std::span<const std::byte> body);
  // Returns null unless that message's rendezvous is in progress.
  Write* FindWrite(int tag, Ordinal ordinal);
  void GiveUpDoubted(const absl::Status& reason);
  // True if the queue's next message has a CTS, or else if a credit was taken for it.
  bool TakeClearance(Lane& lane, const Message& message);
  bool MayGoOnCredit(const Message& message) const {
    return MayGoUnadvertised(message.bytes.size()) && !message.on_gpu();
  }
  bool MayCopy(const Message& message, const Advert& advert) const {
    return MayGoEagerly(message.bytes.size()) && !message.on_gpu() && !advert.on_gpu;
  }
  // TryInject, StartNow and Start require that HasCtsOrTakeCredit has returned true.
  bool TryExpress(Lane& lane, const Message& message);
  Ticket StartAtOnce(Lane& lane, Pool<Outgoing>::Handle handle);
  void Start(Lane& lane, Outgoing& send);
  Advert TakeAdvert(Lane& lane) {
    --adverts_;
    return lane.adverts.Pop();
  }
  void StartSummed(Outgoing& send, EagerHeader header);
  void StartWrite(Outgoing& send, const Advert& advert);
  void StartWaiting(Lane& lane, Instant now);
  void AskIfStuck(Lane& lane, Instant now);
  void Announce(Outgoing& send, uint32_t immediates, link::RailSet rails);
  void AwaitRecord(Outgoing& send, bool queued);
  bool HasLeft(const Outgoing& send) const { return peer().channel.HasSentUpTo(send.record_end); }
  [[gnu::cold]] void FailUnqueued(Outgoing& send);
  static void Fail(Outgoing& send, const absl::Status& reason);
  void FailUnfinished(const absl::Status& reason);

  const size_t most_sends_;
  // Failed requests stay until the comm is destroyed, so that testing them again is safe.
  Roster<Outgoing> sends_;
  Lanes<Lane> lanes_;
  size_t adverts_ = 0;
  size_t waiting_ = 0;
  size_t writing_ = 0;
  uint32_t immediates_delivered_ = 0;
  uint32_t immediates_told_ = 0;
  bool receiver_closed_ = false;
  // The receiver closed with every buffer filled, so writes succeed whatever the provider reports.
  bool all_received_ = false;
  bool told_halted_ = false;
};

}  // namespace weft::rdma
