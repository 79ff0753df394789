#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/freelist.h"

namespace weft {

// Owns pool entries that complete in any order, with constant-time removal. T must have a member
// `index`, which the set maintains. Not thread-safe.
template <typename T>
class InflightSet {
 public:
  using Handle = Freelist<T>::Handle;

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  [[gnu::always_inline]] T& Add(Handle handle) {
    T& entry = *handle;
    entry.index = static_cast<uint32_t>(entries_.size());
    entries_.push_back(std::move(handle));
    return entry;
  }

  [[gnu::always_inline]] Handle Remove(T& entry) {
    Handle& last = entries_.back();
    last->index = entry.index;
    swap(last, entries_[entry.index]);
    Handle removed = std::move(last);
    entries_.pop_back();
    return removed;
  }

 private:
  std::vector<Handle> entries_;
};

}  // namespace weft
