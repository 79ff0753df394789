#pragma once

#include <chrono>
#include <string>

namespace weft {

// Every deadline in Weft is read from this one clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

// "30s", "250ms": in the form that settings accept.
std::string FormatDuration(Duration duration);

}  // namespace weft
