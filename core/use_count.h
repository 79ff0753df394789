#pragma once

#include <cstddef>
#include <utility>

namespace weft {

// Counts the guards that hold an object in use. It must outlive them, and must not move while one
// exists. Not thread-safe.
class UseCount {
 public:
  class Guard {
   public:
    Guard() = default;
    explicit Guard(UseCount& count) : count_(&count) { ++count.guards_; }
    Guard(Guard&& other) noexcept : count_(std::exchange(other.count_, nullptr)) {}
    Guard& operator=(Guard&& other) noexcept {
      Release();
      count_ = std::exchange(other.count_, nullptr);
      return *this;
    }
    ~Guard() { Release(); }

    // Ends the use early.
    void Release() {
      if (count_ != nullptr) ReleaseHeld();
    }
    // The same for the data path, where the guard is known to hold an object.
    void ReleaseHeld() { --std::exchange(count_, nullptr)->guards_; }

   private:
    UseCount* count_ = nullptr;
  };

  size_t count() const { return guards_; }
  bool in_use() const { return guards_ != 0; }

 private:
  size_t guards_ = 0;
};

}  // namespace weft
