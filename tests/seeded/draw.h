#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/sim/dice.h"

// Random choices built on sim::Rng.

namespace weft::seeded {

template <typename T>
T OneOf(sim::Dice& dice, std::initializer_list<T> choices) {
  return choices.begin()[dice.UpTo(choices.size() - 1)];
}

template <typename T>
const T& OneOf(sim::Dice& dice, const std::vector<T>& choices) {
  return choices[dice.UpTo(choices.size() - 1)];
}

// Returns `count` distinct numbers below `limit`, in random order.
inline std::vector<int> SomeOf(sim::Dice& dice, size_t count, size_t limit) {
  std::vector<int> all(limit);
  std::iota(all.begin(), all.end(), 0);
  for (size_t i = 0; i < count; ++i) std::swap(all[i], all[i + dice.UpTo(limit - 1 - i)]);
  all.resize(count);
  return all;
}

// Returns a number from 0 to `max`, with every order of magnitude about equally likely.
inline uint64_t AnyMagnitude(sim::Dice& dice, uint64_t most) {
  return dice.UpTo(most >> dice.UpTo(static_cast<uint64_t>(std::bit_width(most))));
}

}  // namespace weft::seeded
