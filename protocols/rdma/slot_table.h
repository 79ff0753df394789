#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "core/fifo.h"
#include "core/random.h"
#include "protocols/rdma/wire.h"

namespace weft::rdma {

// Maps the ids that immediate data carries to posted receives. A write does not identify its
// sender, so the bits of an id above the table index start at a random value: a stray id is then
// unlikely to hit another peer's buffer. A released id matches nothing until its entry has been
// reused at least 256 times. Not thread-safe.
template <typename T>
class SlotTable {
 public:
  explicit SlotTable(size_t most)
      : most_(std::min(most, kMostPlaces)), places_(std::bit_ceil(static_cast<uint32_t>(most_))) {}

  // Returns RecvId::kNone if the table is full.
  Slot Name(T& thing) {
    if (free_.empty()) {
      if (entries_.size() == most_) return Slot::kNone;
      free_.Push(static_cast<uint32_t>(entries_.size()));
      entries_.push_back({nullptr, SlotFrom(RandomWord() * places_ + entries_.size())});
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
    entries_[PlaceOf(slot)] = {nullptr, SlotFrom(static_cast<uint64_t>(slot) + places_)};
    free_.Push(PlaceOf(slot));
  }

 private:
  static constexpr size_t kMostPlaces = size_t{1} << 20;

  struct Entry {
    T* thing;
    Slot name;
  };

  static Slot SlotFrom(uint64_t bits) { return static_cast<Slot>(bits % (1U << kSlotBits)); }
  uint32_t PlaceOf(Slot slot) const { return static_cast<uint32_t>(slot) & (places_ - 1); }

  const size_t most_;
  const uint32_t places_;
  std::vector<Entry> entries_;
  Fifo<uint32_t> free_;
};

}  // namespace weft::rdma
