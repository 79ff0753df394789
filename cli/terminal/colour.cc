#include "cli/terminal/colour.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "core/log.h"

namespace weft::terminal {
namespace {

std::string_view Variable(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the command sets variables only before threads start.
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

const char* CodeOf(Tone tone) {
  switch (tone) {
    case Tone::kHeading:
      return "1";
    case Tone::kGood:
      return "32";
    case Tone::kDoubtful:
      return "33";
    case Tone::kBad:
      return "1;31";
    case Tone::kPlain:
      break;
  }
  return "0";
}

}  // namespace

bool IsInteractive(int descriptor) { return isatty(descriptor) == 1 && Variable("TERM") != "dumb"; }

Palette Palette::ForStdout() {
  return Palette(IsInteractive(STDOUT_FILENO) && Variable("NO_COLOR").empty());
}

std::string Palette::Paint(Tone tone, std::string_view text) const {
  if (!in_colour_ || tone == Tone::kPlain) return Printable(text);
  return absl::StrCat("\033[", CodeOf(tone), "m", Printable(text), "\033[0m");
}

}  // namespace weft::terminal
