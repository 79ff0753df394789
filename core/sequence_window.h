#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/pinned.h"

namespace weft {

// Wraps at 65536.
enum class SequenceNumber : uint16_t {};

enum class MessageState : uint8_t {
  kNotStarted,
  kInProgress,
  // Done, and at most a window behind the oldest unfinished number. A fresh window also says this
  // of the numbers just before 0.
  kCompleted,
  // Too far ahead or behind to tell.
  kUnavailable,
};

// The untyped half of MsgBuff: one atomic word per slot. Thread-safe and lock-free.
class SequenceWindow : Pinned {
 public:
  // A pointer and one bit, which says what it points to.
  struct Entry {
    void* pointer = nullptr;
    bool second_kind = false;
  };
  // How the number stood before the call, and its entry if that was in progress.
  struct Before {
    MessageState state;
    Entry entry;
  };

  // A power of two keeps live numbers in distinct slots across the wrap. Below half the sequence
  // space, "ahead" and "behind" cannot overlap.
  static constexpr size_t kLargestSize = 16384;
  static absl::StatusOr<std::unique_ptr<SequenceWindow>> Create(size_t size);

  Before Inspect(SequenceNumber number);
  // Acts only on a number that is not started.
  Before Insert(SequenceNumber number, Entry entry);
  // These act only on a number that is in progress.
  Before Replace(SequenceNumber number, Entry entry);
  Before Complete(SequenceNumber number);

  // Visits the entries in progress. No other thread may be using the window.
  template <typename Visitor>
  void ForEachEntry(Visitor visit) {
    const uint64_t tail = tail_.load();
    for (uint64_t position = tail; position < tail + slots_.size(); ++position) {
      const Before found = Inspect(static_cast<SequenceNumber>(position));
      if (found.state == MessageState::kInProgress) visit(found.entry);
    }
  }

 private:
  explicit SequenceWindow(size_t size);

  template <typename MakeWord>
  Before Transition(SequenceNumber number, MessageState from, MakeWord make_word);
  uint64_t LapOf(uint64_t position) const;
  std::atomic<uint64_t>& SlotOf(uint64_t position);
  uint64_t AdvanceTail();

  std::vector<std::atomic<uint64_t>> slots_;
  const int size_bits_;
  // The oldest unfinished number, counted without wrapping. It may lag; anyone may advance it.
  std::atomic<uint64_t> tail_ = 0;
};

}  // namespace weft
