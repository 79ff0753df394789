#pragma once

#include "cli/check/board.h"
#include "core/clock.h"

namespace weft::check {

// The whole life of the process that oversees one case. It starts the sides, and kills them and all
// that they have started once the case is decided, its time is up, or `command` is gone. It exits
// with 0 after leaving the verdict on the board. It never loads the plugin.
[[noreturn]] void Oversee(const Case& overseen, const Subject& subject, Duration time_limit,
                          pid_t command, Board& board);

}  // namespace weft::check
