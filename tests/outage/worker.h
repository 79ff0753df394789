#pragma once

#include "tests/outage/board.h"

namespace weft::test {

// A rank's whole life, from init to finalize: it serves its flows until it is told to leave.
void Work(Board& board, size_t rank);

}  // namespace weft::test
