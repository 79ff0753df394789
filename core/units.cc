#include "core/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft {
namespace {

struct Unit {
  // Space-separated. A leading space makes this the unit of a bare number.
  std::string_view spellings;
  double scale;
};

constexpr std::array<Unit, 4> kSizeUnits = {{
    {" b byte bytes", 1},
    {"k kb ki kib", 0x1p10},
    {"m mb mi mib", 0x1p20},
    {"g gb gi gib", 0x1p30},
}};

constexpr std::array<Unit, 5> kNanosecondUnits = {{
    {"us usec", 1e3},
    {"ms msec", 1e6},
    {" s sec secs second seconds", 1e9},
    {"m min mins minute minutes", 60e9},
    {"h hr hour hours", 3600e9},
}};

bool IsAnyOf(std::string_view word, std::string_view spellings) {
  return std::ranges::any_of(
      std::vector<std::string_view>(absl::StrSplit(spellings, ' ')),
      [word](std::string_view spelling) { return absl::EqualsIgnoreCase(word, spelling); });
}

std::optional<double> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  text = StripQuotes(text);
  const size_t digits = std::min(text.find_first_not_of("+0123456789."), text.size());
  const std::optional<double> number = ParseNumber(text.substr(0, digits));
  if (!number) return std::nullopt;
  for (const Unit& unit : units) {
    if (!IsAnyOf(absl::StripAsciiWhitespace(text.substr(digits)), unit.spellings)) continue;
    const double quantity = *number * unit.scale;
    // Leaves room to add two quantities in 64 bits.
    if (quantity < 0x1p62) return quantity;
  }
  return std::nullopt;
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t substituted = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substituted, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view StripQuotes(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)) : text;
}

std::optional<bool> ParseBool(std::string_view text) {
  if (IsAnyOf(StripQuotes(text), "1 true on yes y")) return true;
  if (IsAnyOf(StripQuotes(text), "0 false off no n")) return false;
  return std::nullopt;
}

std::optional<double> ParseNumber(std::string_view text) {
  double number = 0;
  if (!absl::SimpleAtod(StripQuotes(text), &number) || !std::isfinite(number) || number < 0) {
    return std::nullopt;
  }
  return number;
}

std::optional<uint64_t> ParseSize(std::string_view text) {
  const std::optional<double> bytes = ParseQuantity(text, kSizeUnits);
  if (!bytes || *bytes != std::floor(*bytes)) return std::nullopt;
  return static_cast<uint64_t>(*bytes);
}

std::optional<Duration> ParseDuration(std::string_view text) {
  const std::optional<double> nanoseconds = ParseQuantity(text, kNanosecondUnits);
  if (!nanoseconds) return std::nullopt;
  return std::chrono::nanoseconds(std::llround(*nanoseconds));
}

std::vector<std::string> ParseList(std::string_view text) {
  return absl::StrSplit(StripQuotes(text), absl::ByAnyChar(", \t"), absl::SkipEmpty());
}

std::string FormatSize(uint64_t bytes) {
  std::string_view unit = "B";
  for (const std::string_view larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return absl::StrCat(bytes, " ", unit);
}

std::string_view NearestWord(std::string_view word,
                             const std::vector<std::string_view>& candidates) {
  return *std::ranges::min_element(
      candidates, {}, [word](std::string_view other) { return EditDistance(word, other); });
}

}  // namespace weft
