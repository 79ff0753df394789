#pragma once

#include <string_view>

#include "core/clock.h"
#include "core/non_movable.h"

namespace weft::terminal {

// Shows the progress of a long run on stderr. A terminal gets one line that is updated in place and
// erased at the end. A log file gets a line every 30 s.
class Progress : NonMovable {
 public:
  explicit Progress(size_t steps);
  ~Progress() { Clear(); }

  // Call at the start of each step.
  void Step(std::string_view what);
  // Erases the line until the next step, so that other output can be printed.
  void Clear();

 private:
  const size_t steps_;
  const bool interactive_;
  size_t step_ = 0;
  bool shown_ = false;
  Instant next_log_time_;
};

}  // namespace weft::terminal
