#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// Starts a node as the plugin's init does, in a process that has `limit` for it.
Checkup ExamineThisNode(Duration limit);

}  // namespace weft::doctor
