#pragma once

#include <span>
#include <string_view>

#include "cli/doctor/report.h"

// What the rails' figures mean. Both hosts come to the same verdict from the same figures.

namespace weft::doctor {

// Sets `slow` on those that work, at less than `least_percent` of their siblings' bandwidth.
void MarkSlowRails(std::span<RailReport> rails, uint32_t least_percent);

// Whether a second test of a slow rail stands in place of the first.
bool Supersedes(const RailReport& second, const RailReport& first);

Findings FindingsOn(std::span<const RailReport> rails);

// "ok", "slow", "dead" and so on, as in the JSON.
std::string_view VerdictOn(const RailReport& rail);

}  // namespace weft::doctor
