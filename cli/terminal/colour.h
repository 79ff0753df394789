#pragma once

#include <string>
#include <string_view>

namespace weft::terminal {

enum class Tone { kPlain, kHeading, kGood, kDoubtful, kBad };

// Whether `descriptor` is a terminal that obeys escape sequences.
bool IsInteractive(int descriptor);

// Colours text, or leaves it alone.
class Palette {
 public:
  // In colour only on a terminal, and unless NO_COLOR is set.
  static Palette ForStdout();

  explicit Palette(bool in_colour = false) : in_colour_(in_colour) {}

  // Escape sequences within `text` are defused.
  std::string Paint(Tone tone, std::string_view text) const;

 private:
  bool in_colour_;
};

}  // namespace weft::terminal
