#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/sim/dice.h"

// Ways to throw the dice.

namespace weft::seeded {

template <typename T>
T OneOf(sim::Dice& dice, std::initializer_list<T> choices) {
  return choices.begin()[dice.UpTo(choices.size() - 1)];
}

template <typename T>
const T& OneOf(sim::Dice& dice, const std::vector<T>& choices) {
  return choices[dice.UpTo(choices.size() - 1)];
}

// `count` different numbers below `limit`, in any order.
inline std::vector<int> SomeOf(sim::Dice& dice, size_t count, size_t limit) {
  std::vector<int> all(limit);
  std::iota(all.begin(), all.end(), 0);
  for (size_t i = 0; i < count; ++i) std::swap(all[i], all[i + dice.UpTo(limit - 1 - i)]);
  all.resize(count);
  return all;
}

// From 0 to `most`, with each order of magnitude as likely as the next.
inline uint64_t AnyMagnitude(sim::Dice& dice, uint64_t most) {
  return dice.UpTo(most >> dice.UpTo(static_cast<uint64_t>(std::bit_width(most))));
}

}  // namespace weft::seeded
