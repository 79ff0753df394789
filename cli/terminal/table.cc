#include "cli/terminal/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/check.h"

namespace weft::terminal {

Table::Table(const std::vector<Column>& columns) : rows_(1) {
  for (const Column& column : columns) {
    aligns_.push_back(column.align);
    rows_.front().push_back({column.heading, Style::kHeading});
  }
}

void Table::Add(std::vector<Cell> row) {
  Check(row.size() <= aligns_.size(), "a row has no more cells than the table has columns");
  rows_.push_back(std::move(row));
}

std::string Table::Text(const Palette& palette, std::string_view indent) const {
  std::vector<size_t> widths(aligns_.size());
  for (const std::vector<Cell>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].text.size());
  }
  std::string text;
  for (const std::vector<Cell>& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].text.size(), ' ');
      const std::string cell =
          row[i].text.empty() ? "" : palette.Colorize(row[i].style, row[i].text);
      absl::StrAppend(&line, i == 0 ? "" : "  ",
                      aligns_[i] == Align::kLeft ? cell + gap : gap + cell);
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (!line.empty()) absl::StrAppend(&text, indent, line, "\n");
  }
  return text;
}

std::string FormatThreeDigits(double value) {
  const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3;
  return absl::StrFormat("%.*f", decimals, value);
}

std::string Pluralize(size_t count, std::string_view singular, std::string_view plural) {
  if (count != 1 && !plural.empty()) return absl::StrCat(count, " ", plural);
  return absl::StrCat(count, " ", singular, count == 1 ? "" : "s");
}

}  // namespace weft::terminal
