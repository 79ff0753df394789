#pragma once

#include <string>
#include <string_view>

namespace weft::terminal {

enum class Tone { kPlain, kHeading, kGood, kDoubtful, kBad };

// Whether `descriptor` is a terminal that supports escape sequences.
bool IsInteractive(int descriptor);

// Adds ANSI colors to text, if they are enabled.
class Palette {
 public:
  // Enables color only if stdout is a terminal and NO_COLOR is unset.
  static Palette ForStdout();

  explicit Palette(bool in_colour = false) : in_colour_(in_colour) {}

  // Also sanitizes `text`, which may be untrusted and contain escape sequences.
  std::string Paint(Tone tone, std::string_view text) const;

 private:
  bool in_colour_;
};

}  // namespace weft::terminal
