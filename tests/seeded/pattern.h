#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// Data patterns and poison for test buffers, written and checked at memcpy and memcmp speed.

namespace weft::seeded {

// Fills at most 15 MiB with the pseudorandom pattern that `pattern_id` selects.
void FillPattern(std::span<std::byte> bytes, uint64_t pattern_id);
// True if `bytes` equal that pattern, starting at `offset` in it.
bool MatchesPattern(std::span<const std::byte> bytes, uint64_t pattern_id, size_t offset = 0);

void Poison(std::span<std::byte> bytes, std::byte poison);
bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison);

}  // namespace weft::seeded
