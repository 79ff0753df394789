#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft {

// Uses the CPU's CRC instruction where available.
uint32_t Crc32c(std::span<const std::byte> bytes);
// The table-driven fallback, for any CPU.
uint32_t PortableCrc32c(std::span<const std::byte> bytes);

}  // namespace weft
