#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

// Pseudorandom payloads that expose stale, misplaced or damaged data. A seed selects the pattern,
// which is the same in every process and has no zero byte. All functions are thread-safe.

namespace weft::driver {

void FillPattern(std::span<std::byte> bytes, uint64_t seed);

// Returns the index of the first wrong byte. `offset` is where `bytes` begins in the pattern.
std::optional<size_t> FindMismatch(std::span<const std::byte> bytes, uint64_t seed,
                                   size_t offset = 0);

inline bool MatchesPattern(std::span<const std::byte> bytes, uint64_t seed, size_t offset = 0) {
  return !FindMismatch(bytes, seed, offset).has_value();
}

}  // namespace weft::driver
