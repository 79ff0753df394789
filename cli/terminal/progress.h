#pragma once

#include <string_view>

#include "core/clock.h"
#include "core/pinned.h"

namespace weft::terminal {

// Says on stderr how far a long run has come: on a terminal in one line that is wiped at the end,
// and in a log with a line now and then.
class Progress : Pinned {
 public:
  explicit Progress(size_t steps);
  ~Progress() { Wipe(); }

  // The next step begins.
  void Step(std::string_view what);
  // Makes way for other output, until the next step.
  void Wipe();

 private:
  const size_t steps_;
  const bool interactive_;
  size_t step_ = 0;
  bool shown_ = false;
  Instant next_line_;
};

}  // namespace weft::terminal
