#pragma once

#include <string>
#include <string_view>

namespace weft::terminal {

enum class Style { kPlain, kHeading, kGood, kWarning, kError };

// Whether `descriptor` is a terminal that supports escape sequences.
bool IsInteractive(int descriptor);

// Adds ANSI colors to text, if they are enabled.
class Palette {
 public:
  // Enables color only if stdout is a terminal and NO_COLOR is unset.
  static Palette ForStdout();

  explicit Palette(bool use_color = false) : use_color_(use_color) {}

  // Also sanitizes `text`, which may be untrusted and contain escape sequences.
  std::string Colorize(Style style, std::string_view text) const;

 private:
  bool use_color_;
};

}  // namespace weft::terminal
