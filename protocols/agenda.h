#pragma once

#include <cstddef>
#include <utility>

#include "core/fifo.h"
#include "core/pinned.h"

namespace weft {

// Those that have put work off until after the next poll: retries, reports, clearing up. So a
// completion's handler never re-enters the provider's poll, and a poll visits nothing that is idle.
// Not thread-safe.
template <typename Entry>
class Agenda : Pinned {
 public:
  // `put_off` counts the entries of all agendas of one station, which thus has one word to check.
  explicit Agenda(size_t& put_off) : put_off_(put_off) {}

  [[gnu::noinline]] void Add(Entry entry) {
    entries_.Push(std::move(entry));
    ++put_off_;
  }

  // Gives each entry its turn, in order. One that is added meanwhile waits for the next call.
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
