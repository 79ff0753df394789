#pragma once

#include "tests/outage/board.h"

namespace weft::test {

// A rank's main loop, from init to finalize: runs the rank's flows until it is told to exit.
void Work(Board& board, size_t rank);

}  // namespace weft::test
