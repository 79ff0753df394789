#pragma once

#include "cli/check/board.h"

namespace weft::check {

// The whole life of a process that plays one side of a case. It exits with 0 if its side passes.
// Otherwise it rules on the board, and waits for the warden to kill it.
[[noreturn]] void PlaySide(const Case& played, size_t index, const Subject& subject, Board& board,
                           driver::Line& line);

}  // namespace weft::check
