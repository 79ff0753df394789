#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/palette.h"

namespace weft::terminal {

// A text table with columns as wide as their contents. Cells may hold untrusted text.
class Table {
 public:
  enum class Align { kLeft, kRight };
  struct Column {
    std::string heading;
    Align align = Align::kLeft;
  };
  struct Cell {
    std::string text;
    Style style = Style::kPlain;
  };

  explicit Table(const std::vector<Column>& columns);

  // At most one cell per column.
  void Add(std::vector<Cell> row);
  bool empty() const { return rows_.size() == 1; }
  // The headings are left out if all are empty.
  std::string Text(const Palette& palette, std::string_view indent = "") const;

 private:
  std::vector<Align> aligns_;
  // The first row holds the headings.
  std::vector<std::vector<Cell>> rows_;
};

// Formats about three significant digits, but never drops a digit before the decimal point.
std::string FormatThreeDigits(double value);
// Returns "1 rail" or "2 rails". `plural` is for words that do more than add an s.
std::string Pluralize(size_t count, std::string_view singular, std::string_view plural = "");

}  // namespace weft::terminal
