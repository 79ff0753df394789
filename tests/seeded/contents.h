#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// What buffers are filled with, at the speed of memcpy and memcmp.

namespace weft::seeded {

// With the noise that `name` picks, of at most 15 MiB.
void Fill(std::span<std::byte> bytes, uint64_t name);
// Whether they are the part of that noise from `offset` on.
bool Holds(std::span<const std::byte> bytes, uint64_t name, size_t offset = 0);

void Poison(std::span<std::byte> bytes, std::byte poison);
bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison);

}  // namespace weft::seeded
