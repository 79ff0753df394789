#pragma once

#include <span>
#include <string_view>

#include "cli/doctor/report.h"

// Interprets the rail measurements. Both hosts reach the same verdict from the same numbers.

namespace weft::doctor {

// Sets `slow` on working rails below `slow_below_percent` of the other rails' bandwidth.
void MarkSlowRails(std::span<RailReport> rails, uint32_t slow_below_percent);

// Whether the retest of a slow rail replaces the first result.
bool Supersedes(const RailReport& second, const RailReport& first);

Findings RailFindings(std::span<const RailReport> rails);

// "ok", "slow", "dead" and so on, as in the JSON.
std::string_view VerdictOf(const RailReport& rail);

}  // namespace weft::doctor
