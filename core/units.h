#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"

// Values as people type them: in any case, with spaces or quotes around, and with or without a
// space before the unit. Each parser gives nothing for text that it does not understand whole.

namespace weft {

// Without the spaces and the matching quotes that a job script may leave around a value.
std::string_view Unwrap(std::string_view text);

// 1, true, on, yes; 0, false, off, no.
std::optional<bool> ParseBool(std::string_view text);
// Finite, and not negative.
std::optional<double> ParseNumber(std::string_view text);
// 4096, 128K, 128KB, 128KiB, 1.5M, 1G. Every multiple is binary.
std::optional<uint64_t> ParseSize(std::string_view text);
// 30 (seconds), 30s, 250ms, 2min, 1.5h.
std::optional<Duration> ParseDuration(std::string_view text);
// Items between commas or spaces.
std::vector<std::string> ParseList(std::string_view text);

// "8 B", "128 KiB": the largest unit that divides `bytes`.
std::string FormatSize(uint64_t bytes);

// The candidate that the fewest typing slips would turn into `word`.
std::string_view NearestWord(std::string_view word,
                             const std::vector<std::string_view>& candidates);

}  // namespace weft
