#include "cli/terminal/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/terminal/palette.h"
#include "core/log.h"

namespace weft::terminal {
namespace {

constexpr Duration kLogInterval = std::chrono::seconds(30);

// The progress line must not wrap, or it could not be erased.
int UsableColumns() {
  winsize window{};
  const bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  return (known ? window.ws_col : 80) - 1;
}

}  // namespace

Progress::Progress(size_t steps)
    : steps_(steps),
      interactive_(IsInteractive(STDERR_FILENO)),
      next_log_time_(Clock::now() + kLogInterval) {}

void Progress::Step(std::string_view what) {
  const std::string line = absl::StrCat("[", ++step_, "/", steps_, "] ", Printable(what));
  if (interactive_) {
    // Returns the cursor to column 0, so that another process's output overwrites the line.
    std::fprintf(stderr, "\033[K%.*s\r", UsableColumns(), line.c_str());
    shown_ = true;
  } else if (Clock::now() >= next_log_time_) {
    std::fprintf(stderr, "%s\n", line.c_str());
    next_log_time_ = Clock::now() + kLogInterval;
  }
}

void Progress::Clear() {
  if (std::exchange(shown_, false)) std::fputs("\033[K", stderr);
}

}  // namespace weft::terminal
