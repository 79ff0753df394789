#pragma once

#include <cstddef>
#include <span>

#include "cli/driver/payload.h"

// Data patterns and poison for test buffers, written and checked at memcpy and memcmp speed.

namespace weft::seeded {

using driver::FillPattern;
using driver::MatchesPattern;

void Poison(std::span<std::byte> bytes, std::byte poison);
bool IsPoisoned(std::span<const std::byte> bytes, std::byte poison);

}  // namespace weft::seeded
