#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/freelist.h"
#include "protocols/onesided/regions.h"

namespace weft::onesided {

// A registered buffer for one message. It returns to its pool when dropped, on any thread, and must
// not outlive its transport.
class Fragment {
 public:
  Fragment() = default;

  explicit operator bool() const { return static_cast<bool>(storage_); }
  // The message is these, and then the borrowed ones.
  std::span<std::byte> bytes() const { return {storage_->first.data(), size_}; }
  std::span<const std::byte> borrowed() const { return borrowed_; }
  size_t size() const { return size_ + borrowed_.size(); }
  // Sets the length of its own bytes. False, with nothing changed, if they do not fit.
  [[nodiscard]] bool Resize(size_t size) {
    if (size > capacity_) return false;
    size_ = static_cast<uint32_t>(size);
    return true;
  }

  const Registration& registration() const;

 private:
  friend class Fragments;
  // The rest of its bytes follow it in the pool.
  struct alignas(64) Storage {
    std::array<std::byte, 64> first;
  };

  Freelist<Storage>::Handle storage_;
  uint32_t size_ = 0;
  uint32_t capacity_ = 0;
  std::span<const std::byte> borrowed_;
};

// The three classes of fragments: short, eager and largest. Each starts empty. Thread-safe; and as
// growing registers memory, it is used outside the station's lock.
class Fragments {
 public:
  // Whether a class can be spent, or grows for as long as there is memory.
  enum class Supply { kLimited, kUnlimited };

  static absl::StatusOr<Fragments> Create(Regions& regions, size_t inline_size, Supply supply);

  // From the smallest class that fits. Empty if none does, or if that class is spent.
  Fragment Allocate(size_t size);
  // Room for a header, and then as much of `data` as a message holds: borrowed, if all of it fits
  // the eager limit, and otherwise copied.
  Fragment Prepare(size_t header_room, std::span<const std::byte> data);
  // Why Allocate gave nothing. OK if it is only that all are in use.
  absl::Status FailureFor(size_t size) const;

 private:
  struct Class {
    size_t size;
    // 0 if there is no limit.
    size_t most;
    Freelist<Fragment::Storage> list;
  };

  std::vector<Class> classes_;
};

}  // namespace weft::onesided
