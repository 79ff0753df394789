#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/sim/rng.h"

// Random choices built on sim::Rng.

namespace weft::seeded {

template <typename T>
T PickOne(sim::Rng& rng, std::initializer_list<T> choices) {
  return choices.begin()[rng.UpTo(choices.size() - 1)];
}

template <typename T>
const T& PickOne(sim::Rng& rng, const std::vector<T>& choices) {
  return choices[rng.UpTo(choices.size() - 1)];
}

// Returns `count` distinct numbers below `limit`, in random order.
inline std::vector<int> PickDistinct(sim::Rng& rng, size_t count, size_t limit) {
  std::vector<int> all(limit);
  std::iota(all.begin(), all.end(), 0);
  for (size_t i = 0; i < count; ++i) std::swap(all[i], all[i + rng.UpTo(limit - 1 - i)]);
  all.resize(count);
  return all;
}

// Returns a number from 0 to `max`, with every order of magnitude about equally likely.
inline uint64_t LogUniform(sim::Rng& rng, uint64_t max) {
  return rng.UpTo(max >> rng.UpTo(static_cast<uint64_t>(std::bit_width(max))));
}

}  // namespace weft::seeded
