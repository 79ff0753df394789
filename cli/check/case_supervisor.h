#pragma once

#include "cli/check/shared_status.h"
#include "core/clock.h"

namespace weft::check {

// The main function of the process that supervises one case. Starts the sides, and kills them and
// their descendants once there is a verdict, the timeout expires, or `parent_pid` exits. Writes the
// verdict to `shared` and exits with 0. Never loads the plugin.
[[noreturn]] void SuperviseCase(const Case& test_case, const PluginUnderTest& target,
                                Duration timeout, pid_t parent_pid, SharedStatus& shared);

}  // namespace weft::check
