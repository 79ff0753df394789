#include "cli/status/figures.h"

#include <cmath>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cli/terminal/table.h"

namespace weft::status {

using terminal::ThreeDigits;

std::string TimeText(double seconds) {
  if (std::isinf(seconds)) return "long";
  if (seconds < 1e-3) return ThreeDigits(seconds * 1e6) + " us";
  if (seconds < 1) return ThreeDigits(seconds * 1e3) + " ms";
  if (seconds < 300) return ThreeDigits(seconds) + " s";
  if (seconds < 3 * 3600) return ThreeDigits(seconds / 60) + " min";
  return ThreeDigits(seconds / 3600) + " h";
}

std::string AmountText(double amount, const char* unit) {
  std::string text = absl::StrCat(std::round(amount), " ", unit);
  for (const char prefix : std::string_view("kMGTPE")) {
    if (amount < 1000) break;
    amount /= 1000;
    text = absl::StrCat(ThreeDigits(amount), " ", std::string(1, prefix), unit);
  }
  absl::StripTrailingAsciiWhitespace(&text);
  return text;
}

}  // namespace weft::status
