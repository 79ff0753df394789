#pragma once

#include <string>

// Compact, human-readable number formats.

namespace weft::status {

// "16 us", "2.50 s", "3.10 h".
std::string FormatSeconds(double seconds);
// "512", "1.25 k", "40.0 G".
std::string FormatAmount(double amount, const char* unit = "");

}  // namespace weft::status
