#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/freelist.h"

namespace weft {

// Owns pool entries that end in any order, and gives any one up in constant time. T has a member
// `place` for the roster's use. Not thread-safe.
template <typename T>
class Roster {
 public:
  using Handle = Freelist<T>::Handle;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  T& Add(Handle handle) {
    T& entry = *handle;
    entry.place = static_cast<uint32_t>(entries_.size());
    entries_.push_back(std::move(handle));
    return entry;
  }

  Handle Remove(T& entry) {
    Handle last = std::move(entries_.back());
    entries_.pop_back();
    if (last.get() == &entry) return last;
    last->place = entry.place;
    return std::exchange(entries_[entry.place], std::move(last));
  }

 private:
  std::vector<Handle> entries_;
};

}  // namespace weft
