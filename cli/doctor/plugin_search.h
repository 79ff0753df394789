#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// If NCCL's variables select Weft, loads the plugin as NCCL would, and reports a failure to load.
void CheckPluginSearch(NodeReport& report);

}  // namespace weft::doctor
