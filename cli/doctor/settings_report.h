#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// Returns each of Weft's settings, then the libfabric and NCCL variables that are currently set.
std::vector<SettingInUse> SettingsInUse();

}  // namespace weft::doctor
