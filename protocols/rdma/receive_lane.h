#pragma once

#include "core/msgbuff.h"
#include "core/pool.h"
#include "protocols/rdma/lanes.h"
#include "protocols/rdma/requests.h"

namespace weft::rdma {

// Where one tag's buffers and messages meet, whichever comes first. Its ordinals fall into runs:
//
//   oldest ... advertised ... due ... posted ... posted + early
//
// Buffers lie before `posted`, though some may have been filled. Those from `advertised` to `due`
// need an advert. After `posted` lie the messages that have no buffer yet. Not thread-safe.
class ReceiveLane : Pinned {
 public:
  using LandingHandle = Pool<Landing>::Handle;
  using ParcelHandle = Pool<Parcel>::Handle;

  ReceiveLane() : window_(*Window::Create(kBuffersPerComm + kMostCredits)) {}

  int tag() const { return tag_; }
  bool idle() const { return buffers_ == 0 && early_ == 0; }
  Bookmark bookmark() const { return {posted_, wanted_}; }
  void Resume(int tag, Bookmark bookmark);

  // Whether the window reaches that many more buffers, and all that may come early beyond them.
  bool HasRoomFor(size_t buffers) { return Reaches(buffers) || (SkipFilled(), Reaches(buffers)); }
  // The next buffer either waits here for its message, or takes the one that has come early.
  bool has_early() const { return early_ != 0; }
  [[gnu::always_inline]] void Post(LandingHandle landing, bool needs_advert) {
    const Ordinal ordinal = landing->ordinal = posted_;
    if (Advance() || needs_advert) due_ = posted_;
    ++buffers_;
    Check(window_.Put(NumberOf(ordinal), std::move(landing)), "a buffer's place is free");
  }
  ParcelHandle TakeEarly();

  // These give null unless that buffer is waiting.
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

  // The only ordinal that an early message can have, since records come in order.
  Ordinal next_early() const { return posted_ + early_; }
  void Keep(ParcelHandle parcel);

  void OnWant(Ordinal until);
  bool owes_adverts() const { return advertised_ != due_; }
  // While the sender has more adverts in hand than are owed, one later packet can serve for many.
  // Beside a long message, a packet costs nothing.
  bool owes_adverts_now() const {
    return owes_adverts() &&
           (std::cmp_greater_equal(due_ - advertised_, in_hand_) || long_messages_);
  }
  // The next buffer that is owed an advert, marked as having it. Null when there is none.
  Landing* NextToAdvertise();

 private:
  using Window = MsgBuff<LandingHandle, ParcelHandle>;

  static constexpr size_t kLongMessage = size_t{256} << 10;

  // Past one more buffer. True if a Want covers it.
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
  // Keeps the runs in order, and so within the range in which ordinals can be compared.
  void MoveOldest(Ordinal oldest) {
    oldest_ = oldest;
    if (advertised_ - oldest < 0) advertised_ = oldest;
    if (due_ - oldest < 0) due_ = oldest;
  }

  Window window_;
  int tag_ = 0;
  // From an ordinal to its number in the window, which may have served other tags.
  uint16_t shift_ = 0;
  Ordinal oldest_{};
  Ordinal advertised_{};
  Ordinal due_{};
  Ordinal posted_{};
  uint16_t early_ = 0;
  uint16_t buffers_ = 0;
  // Buffers that are advertised and not filled.
  uint16_t in_hand_ = 0;
  // How many buffers to come need an advert whatever their size.
  uint16_t wanted_ = 0;
  bool long_messages_ = false;
};

}  // namespace weft::rdma
