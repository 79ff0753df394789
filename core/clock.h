#pragma once

#include <chrono>
#include <string>

namespace weft {

// Every deadline in Weft is read from this one clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

// Formats a duration as the settings accept it, such as "30s" or "250ms".
std::string FormatDuration(Duration duration);

}  // namespace weft
