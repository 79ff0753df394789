#pragma once

#include "tests/outage/job_state.h"

namespace weft::test {

// A rank's main loop, from init to finalize: runs the rank's flows until it is told to exit.
void RankMain(JobState& job_state, size_t rank);

}  // namespace weft::test
