#pragma once

namespace weft::seeded {

// Bytes, or bytes for each of something.
struct Footprint {
  double total() const { return heap + mapped; }

  Footprint operator+(const Footprint& other) const {
    return {heap + other.heap, mapped + other.mapped};
  }
  Footprint operator-(const Footprint& other) const { return *this + other * -1; }
  Footprint operator*(double factor) const { return {heap * factor, mapped * factor}; }
  Footprint operator/(double count) const { return {heap / count, mapped / count}; }

  // With the allocator's headers.
  double heap = 0;
  // By calls to mmap, as Weft's pools are, whether or not the pages have been touched. Always 0
  // under a sanitizer.
  double mapped = 0;
};

// What this process holds, without the simulator's heap. Only a difference means anything.
Footprint FootprintNow();

}  // namespace weft::seeded
