#pragma once

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "core/log.h"
#include "protocols/onesided/fragment_pool.h"

namespace weft::onesided {

// Received active messages and completions that wait for Progress to deliver them. The worker's
// lock guards a batch while it fills; Progress then takes it, and delivers it without the lock.
class CompletionBatch : NonMovable {
 public:
  struct Completion {
    Callback callback;
    Peer* peer;
    absl::Status status;
    std::byte* local = nullptr;
    Region* region = nullptr;
    // Kept alive until the callback has run.
    Fragment fragment;
  };
  using Handlers = std::array<Handler, kTagCount>;

  bool empty() const { return used_slots_ == 0 && completions_.empty(); }

  void Add(Completion completion) {
    if (completion.callback.run != nullptr) completions_.push_back(std::move(completion));
  }
  void Add(Peer* from, Tag tag, std::span<const std::byte> message) {
    const size_t slots = SlotsFor(message.size());
    if (message_slots_.size() - used_slots_ < slots)
      message_slots_.resize(2 * (used_slots_ + slots));
    message_slots_[used_slots_] = {from, static_cast<uint32_t>(message.size()), tag};
    WriteBytes(message, reinterpret_cast<std::byte*>(message_slots_.data() + used_slots_ + 1));
    used_slots_ += slots;
  }

  // Both return the number of entries that they removed.
  size_t DeliverMessages(const Handlers& handlers, Log& log);
  size_t DeliverCompletions();

 private:
  // A message's header. Its payload fills the following elements of `message_slots_`.
  struct alignas(16) QueuedAm {
    Peer* from;
    uint32_t size;
    Tag tag;
  };

  static size_t SlotsFor(size_t size) {
    return 1 + (size + sizeof(QueuedAm) - 1) / sizeof(QueuedAm);
  }

  std::vector<QueuedAm> message_slots_;
  size_t used_slots_ = 0;
  std::vector<Completion> completions_;
};

}  // namespace weft::onesided
