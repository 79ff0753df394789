#pragma once

#include "protocols/rdma/lanes.h"
#include "protocols/rdma/stream.h"

namespace weft::rdma {

// Starts each tag's messages in order; they may end in any. One that is in GPU memory, or is for a
// buffer there, is never small.
//
//   message  has                  is                    and done when
//   small    an advert or credit  copied into a record  that record has left
//   any      an advert            written, in pieces    all have landed, and a Written has left
//                                                       unless their immediates say it all
//   any      neither              kept waiting; if that lasts, the receiver is sent a Want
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
  // Takes back a request that is done, and says so.
  Blame Recycle(Request& request, Verdict verdict);

  void Settle(Request& request) override;
  Blame Retire(Request& request, Verdict verdict) override;
  bool HasQueued() const override { return waiting_ != 0; }
  void Stop(const absl::Status& reason) override;
  bool LendsBuffers() const override { return writing_ != 0; }
  bool OwesDelivery() const override { return !receiver_closed_; }
  void Survey(link::Wait& wait, Instant now) override;

  // False if it is malformed.
  [[nodiscard]] bool OnRecord(const link::Record& record);
  // The rails have been shut.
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
    // Of the next message to start.
    Bookmark place;
    // For that message and those after it.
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
  // Null unless that message is being written.
  Write* FindWrite(int tag, Ordinal ordinal);
  void GiveUpDoubted(const absl::Status& reason);
  // Whether the lane's next message has an advert or else gets a credit.
  bool TakeClearance(Lane& lane, const Message& message);
  bool MayGoOnCredit(const Message& message) const {
    return MayGoUnadvertised(message.bytes.size()) && !message.on_gpu();
  }
  bool MayCopy(const Message& message, const Advert& advert) const {
    return MayGoEagerly(message.bytes.size()) && !message.on_gpu() && !advert.on_gpu;
  }
  // These need that clearance.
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
  // Failed ones stay until the comm goes, so that testing one again is safe.
  Roster<Outgoing> sends_;
  Lanes<Lane> lanes_;
  size_t adverts_ = 0;
  size_t waiting_ = 0;
  size_t writing_ = 0;
  uint32_t immediates_delivered_ = 0;
  uint32_t immediates_told_ = 0;
  bool receiver_closed_ = false;
  // It had filled every buffer by then, whatever the provider reports of the writes.
  bool all_received_ = false;
  bool told_halted_ = false;
};

}  // namespace weft::rdma
