#pragma once

#include "cli/check/board.h"

namespace weft::check {

// The main function of the process that runs one side of a case. Exits with 0 if the side passes.
// Otherwise writes the verdict to `shared`, and waits for the supervisor to kill it.
[[noreturn]] void PlaySide(const Case& played, size_t index, const Subject& subject, Board& board,
                           driver::Line& line);

}  // namespace weft::check
