#pragma once

#include "cli/check/board.h"
#include "core/clock.h"

namespace weft::check {

// The main function of the process that supervises one case. Starts the sides, and kills them and
// their descendants once there is a verdict, the timeout expires, or `parent_pid` exits. Writes the
// verdict to `shared` and exits with 0. Never loads the plugin.
[[noreturn]] void Oversee(const Case& overseen, const Subject& subject, Duration time_limit,
                          pid_t command, Board& board);

}  // namespace weft::check
