#pragma once

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "core/log.h"
#include "protocols/onesided/fragments.h"

namespace weft::onesided {

// Received active messages and completions that wait for Progress to deliver them. The worker's
// lock guards a batch while it fills; Progress then takes it, and delivers it without the lock.
class Mailbag : Pinned {
 public:
  struct Notice {
    Callback callback;
    Peer* peer;
    absl::Status status;
    std::byte* local = nullptr;
    Region* region = nullptr;
    // Kept alive until the callback has run.
    Fragment fragment;
  };
  using Handlers = std::array<Handler, kTags>;

  bool empty() const { return used_ == 0 && notices_.empty(); }

  void Add(Notice notice) {
    if (notice.callback.run != nullptr) notices_.push_back(std::move(notice));
  }
  void Add(Peer* from, Tag tag, std::span<const std::byte> message) {
    const size_t slots = SlotsFor(message.size());
    if (letters_.size() - used_ < slots) letters_.resize(2 * (used_ + slots));
    letters_[used_] = {from, static_cast<uint32_t>(message.size()), tag};
    Emit(message, reinterpret_cast<std::byte*>(letters_.data() + used_ + 1));
    used_ += slots;
  }

  // Both return the number of entries that they removed.
  size_t DeliverMessages(const Handlers& handlers, Log& log);
  size_t DeliverNotices();

 private:
  // A message's header. Its payload fills the following elements of `message_slots_`.
  struct alignas(16) Envelope {
    Peer* from;
    uint32_t size;
    Tag tag;
  };

  static size_t SlotsFor(size_t size) {
    return 1 + (size + sizeof(Envelope) - 1) / sizeof(Envelope);
  }

  std::vector<Envelope> letters_;
  size_t used_ = 0;
  std::vector<Notice> notices_;
};

}  // namespace weft::onesided
