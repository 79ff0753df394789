#pragma once

#include <cstdint>

namespace weft::sim {

// The finalizer of SplitMix64.
constexpr uint64_t Mix64(uint64_t word) {
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

// SplitMix64. Unlike the standard distributions, it yields the same numbers with every library.
class Rng {
 public:
  explicit constexpr Rng(uint64_t seed) : state_(Mix64(seed)) {}

  uint64_t Next() { return Mix64(state_ += 0x9e3779b97f4a7c15); }
  // Returns a number from 0 to `max`, which must be far below 2^64.
  uint64_t UpTo(uint64_t max) { return Next() % (max + 1); }
  bool Chance(double rate) {
    return rate > 0 && static_cast<double>(Next() >> 11) * 0x1p-53 < rate;
  }

 private:
  uint64_t state_;
};

}  // namespace weft::sim
