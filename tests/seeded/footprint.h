#pragma once

namespace weft::seeded {

// Memory use in bytes, in total or per item.
struct Footprint {
  double total() const { return heap + mapped; }

  Footprint operator+(const Footprint& other) const {
    return {heap + other.heap, mapped + other.mapped};
  }
  Footprint operator-(const Footprint& other) const { return *this + other * -1; }
  Footprint operator*(double factor) const { return {heap * factor, mapped * factor}; }
  Footprint operator/(double count) const { return {heap / count, mapped / count}; }

  // Includes the allocator's headers.
  double heap = 0;
  // Bytes from mmap, such as Weft's pools, touched or not. Always 0 under a sanitizer.
  double mapped = 0;
};

// This process's memory use, less the simulator's heap. Only differences are meaningful.
Footprint FootprintNow();

}  // namespace weft::seeded
