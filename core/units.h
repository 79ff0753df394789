#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"

// Parsers for values as people type them: in any case, with surrounding spaces or quotes, and with
// or without a space before the unit. Each returns nullopt unless the whole text is valid.

namespace weft {

// Strips the spaces and matching quotes that a job script may leave around a value.
std::string_view StripQuotes(std::string_view text);

// 1, true, on, yes; 0, false, off, no.
std::optional<bool> ParseBool(std::string_view text);
// Accepts finite, non-negative numbers.
std::optional<double> ParseNumber(std::string_view text);
// 4096, 128K, 128KB, 128KiB, 1.5M, 1G. Every multiple is binary.
std::optional<uint64_t> ParseSize(std::string_view text);
// 30 (seconds), 30s, 250ms, 2min, 1.5h.
std::optional<Duration> ParseDuration(std::string_view text);
// Splits at commas and spaces.
std::vector<std::string> ParseList(std::string_view text);

// Uses the largest unit that divides `bytes`, as in "8 B" or "128 KiB".
std::string FormatSize(uint64_t bytes);

// Returns the candidate with the smallest edit distance to `word`.
std::string_view NearestWord(std::string_view word,
                             const std::vector<std::string_view>& candidates);

}  // namespace weft
