#pragma once

#include <vector>

#include "cli/check/cases/case_side.h"
#include "cli/check/harness/checked_stream.h"

namespace weft::check {

// Steps the streams round-robin until all have finished.
void FinishAll(std::vector<CheckedStream>& streams);

// Connects the two sides, runs the plan, and closes once both are done.
void RunTransfer(CaseSide& side, const TrafficPlan& plan);

// Sizes around each threshold at which plugins and providers are known to switch protocols.
std::vector<size_t> BoundarySizes();
// A plan with one message of each boundary size.
TrafficPlan BoundarySizePlan();

}  // namespace weft::check
