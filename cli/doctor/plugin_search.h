#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// If NCCL's variables ask for Weft, loads it as NCCL would, and makes a failure a finding.
void JudgePluginSearch(Checkup& checkup);

}  // namespace weft::doctor
