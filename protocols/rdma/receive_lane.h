#pragma once

#include "core/msgbuff.h"
#include "core/pool.h"
#include "protocols/rdma/lanes.h"
#include "protocols/rdma/requests.h"

namespace weft::rdma {

// Matches one tag's posted buffers and messages, whichever comes first. Sequence numbers are
// ordered:
//
//   oldest_ <= cts_sent_end_ <= cts_due_end_ <= posted_end_ <= posted_end_ + unexpected_count_
//
// Posted buffers, some perhaps filled already, lie before `posted_end_`, and unexpected messages
// from there on. Buffers in [cts_sent_end_, cts_due_end_) need a CTS. Not thread-safe.
class ReceiveLane : Pinned {
 public:
  using LandingHandle = Pool<Landing>::Handle;
  using ParcelHandle = Pool<Parcel>::Handle;

  ReceiveLane() : window_(*Window::Create(kBuffersPerComm + kMostCredits)) {}

  int tag() const { return tag_; }
  bool idle() const { return buffers_ == 0 && early_ == 0; }
  Bookmark bookmark() const { return {posted_, wanted_}; }
  void Resume(int tag, Bookmark bookmark);

  // Whether the window fits that many more buffers, plus the maximum of unexpected messages.
  bool HasRoomFor(size_t buffers) { return Reaches(buffers) || (SkipFilled(), Reaches(buffers)); }
  // If true, the next buffer is filled from TakeUnexpected; otherwise it goes to Post.
  bool has_early() const { return early_ != 0; }
  [[gnu::always_inline]] void Post(LandingHandle landing, bool needs_advert) {
    const Ordinal ordinal = landing->ordinal = posted_;
    if (Advance() || needs_advert) due_ = posted_;
    ++buffers_;
    Check(window_.Put(NumberOf(ordinal), std::move(landing)), "a buffer's place is free");
  }
  ParcelHandle TakeEarly();

  // Both return null unless an unfilled buffer with that sequence number is posted.
  Landing* Find(Ordinal ordinal);
  [[gnu::always_inline]] LandingHandle Take(Ordinal ordinal) {
    if (ordinal - posted_ >= 0) return {};
    auto landing = window_.Take<LandingHandle>(NumberOf(ordinal));
    if (!landing) return landing;
    if (landing->advertised) --in_hand_;
    if (--buffers_ == 0) {
      oldest_ = advertised_ = due_ = posted_;
    } else if (ordinal == oldest_) {
      MoveOldest(ordinal + 1);
    }
    return landing;
  }
  void NoteMessageOf(size_t size) { long_messages_ = size >= kLongMessage; }
  template <typename Visitor>
  void ForEachBuffer(Visitor visit) {
    for (Ordinal ordinal = oldest_; ordinal != posted_; ++ordinal) {
      if (Landing* landing = Find(ordinal)) visit(*landing);
    }
  }

  // Records arrive in order, so the next unexpected message must have this sequence number.
  Ordinal next_early() const { return posted_ + early_; }
  void Keep(ParcelHandle parcel);

  void OnWant(Ordinal until);
  bool owes_adverts() const { return advertised_ != due_; }
  // CTS records are delayed for batching while the sender holds more unused CTS entries than are
  // pending here. They are not delayed after a large message, next to which a packet is cheap.
  bool owes_adverts_now() const {
    return owes_adverts() &&
           (std::cmp_greater_equal(due_ - advertised_, in_hand_) || long_messages_);
  }
  // Returns the next buffer that needs a CTS, with `cts_sent` set, or null.
  Landing* NextToAdvertise();

 private:
  using Window = MsgBuff<LandingHandle, ParcelHandle>;

  static constexpr size_t kLongMessage = size_t{256} << 10;

  // Counts one more buffer. Returns true if an RTS covers that buffer.
  bool Advance() {
    ++posted_;
    if (wanted_ == 0) return false;
    --wanted_;
    return true;
  }
  SequenceNumber NumberOf(Ordinal ordinal) const {
    return static_cast<SequenceNumber>(ordinal + shift_);
  }
  bool Reaches(size_t buffers) const {
    return static_cast<size_t>(posted_ - oldest_) + buffers <= kBuffersPerComm;
  }
  void SkipFilled();
  // Also advances the CTS range, so that wrapping sequence numbers stay comparable.
  void MoveOldest(Ordinal oldest) {
    oldest_ = oldest;
    if (advertised_ - oldest < 0) advertised_ = oldest;
    if (due_ - oldest < 0) due_ = oldest;
  }

  Window window_;
  int tag_ = 0;
  // Added to a sequence number to index the window, which may have been used for other tags.
  uint16_t shift_ = 0;
  Ordinal oldest_{};
  Ordinal advertised_{};
  Ordinal due_{};
  Ordinal posted_{};
  uint16_t early_ = 0;
  uint16_t buffers_ = 0;
  // Unfilled buffers whose CTS has been sent.
  uint16_t in_hand_ = 0;
  // How many future buffers an RTS covers. They get a CTS whatever their size.
  uint16_t wanted_ = 0;
  bool long_messages_ = false;
};

}  // namespace weft::rdma
