#include "cli/terminal/palette.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "core/environment.h"
#include "core/log.h"

namespace weft::terminal {
namespace {

const char* AnsiCodeOf(Style style) {
  switch (style) {
    case Style::kHeading:
      return "1";
    case Style::kGood:
      return "32";
    case Style::kWarning:
      return "33";
    case Style::kError:
      return "1;31";
    case Style::kPlain:
      break;
  }
  return "0";
}

}  // namespace

bool IsInteractive(int descriptor) {
  return isatty(descriptor) == 1 && ValueOf(ReadProcessEnvironment(), "TERM") != "dumb";
}

Palette Palette::ForStdout() {
  return Palette(IsInteractive(STDOUT_FILENO) &&
                 ValueOf(ReadProcessEnvironment(), "NO_COLOR").empty());
}

std::string Palette::Colorize(Style style, std::string_view text) const {
  if (!use_color_ || style == Style::kPlain) return Printable(text);
  return absl::StrCat("\033[", AnsiCodeOf(style), "m", Printable(text), "\033[0m");
}

}  // namespace weft::terminal
