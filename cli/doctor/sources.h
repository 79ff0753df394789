#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// Each of Weft's settings, and then the variables of libfabric and NCCL that are set by now.
std::vector<SettingInUse> SettingsInUse();

}  // namespace weft::doctor
