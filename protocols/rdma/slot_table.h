#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/fifo.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// Short names for things that a peer's write has to find. A name that was given back finds nothing
// until its place has been reused 256 times. Not thread-safe.
template <typename T>
class SlotTable {
 public:
  explicit SlotTable(size_t most) : most_(std::min(most, size_t{kPlaces})) {}

  // Slot::kNone when the table is full.
  Slot Name(T& thing) {
    if (free_.empty()) {
      if (entries_.size() == most_) return Slot::kNone;
      free_.Push(static_cast<uint32_t>(entries_.size()));
      entries_.push_back({nullptr, static_cast<Slot>(entries_.size())});
    }
    Entry& entry = entries_[free_.Pop()];
    entry.thing = &thing;
    return entry.name;
  }

  T* Find(Slot slot) const {
    const uint32_t place = PlaceOf(slot);
    return place < entries_.size() && entries_[place].name == slot ? entries_[place].thing
                                                                   : nullptr;
  }

  void GiveBack(Slot slot) {
    const uint32_t next = (static_cast<uint32_t>(slot) + kPlaces) % (1U << kSlotBits);
    entries_[PlaceOf(slot)] = {nullptr, Slot{next}};
    free_.Push(PlaceOf(slot));
  }

 private:
  static constexpr uint32_t kPlaces = 1U << 20;

  struct Entry {
    T* thing;
    Slot name;
  };

  static uint32_t PlaceOf(Slot slot) { return static_cast<uint32_t>(slot) % kPlaces; }

  const size_t most_;
  std::vector<Entry> entries_;
  Fifo<uint32_t> free_;
};

}  // namespace weft::rdma
