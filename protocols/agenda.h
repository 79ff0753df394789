#pragma once

#include <cstddef>
#include <utility>

#include "core/fifo.h"
#include "core/pinned.h"

namespace weft {

// Objects with work deferred until after the next poll: retries, reports and cleanup. Deferring
// keeps completion handlers from re-entering the provider, and a poll from visiting idle objects.
// Not thread-safe.
template <typename Entry>
class Agenda : Pinned {
 public:
  // `deferred_count` is shared by all of a worker's queues, so that a poll checks only one word.
  explicit Agenda(size_t& put_off) : put_off_(put_off) {}

  [[gnu::noinline]] void Add(Entry entry) {
    entries_.Push(std::move(entry));
    ++put_off_;
  }

  // Pops each entry and calls `visit` on it, in order. Entries added meanwhile wait for the next
  // call.
  template <typename Turn>
  void Serve(Turn turn) {
    for (size_t left = entries_.size(); left != 0; --left) {
      --put_off_;
      turn(entries_.Pop());
    }
  }

 private:
  size_t& put_off_;
  Fifo<Entry> entries_;
};

}  // namespace weft
