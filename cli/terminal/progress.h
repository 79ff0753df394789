#pragma once

#include <string_view>

#include "core/clock.h"
#include "core/pinned.h"

namespace weft::terminal {

// Shows the progress of a long run on stderr. A terminal gets one line that is updated in place and
// erased at the end. A log file gets a line every 30 s.
class Progress : Pinned {
 public:
  explicit Progress(size_t steps);
  ~Progress() { Wipe(); }

  // Call at the start of each step.
  void Step(std::string_view what);
  // Erases the line until the next step, so that other output can be printed.
  void Wipe();

 private:
  const size_t steps_;
  const bool interactive_;
  size_t step_ = 0;
  bool shown_ = false;
  Instant next_line_;
};

}  // namespace weft::terminal
