#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft {

// With the CPU's own instruction where it has one.
uint32_t Crc32c(std::span<const std::byte> bytes);
// The same sum, on any CPU.
uint32_t PortableCrc32c(std::span<const std::byte> bytes);

}  // namespace weft
