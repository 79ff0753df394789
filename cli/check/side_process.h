#pragma once

#include "cli/check/shared_status.h"

namespace weft::check {

// The main function of the process that runs one side of a case. Exits with 0 if the side passes.
// Otherwise writes the verdict to `shared`, and waits for the supervisor to kill it.
[[noreturn]] void RunSide(const Case& test_case, size_t index, const PluginUnderTest& target,
                          SharedStatus& shared, driver::BootstrapSocket& bootstrap);

}  // namespace weft::check
