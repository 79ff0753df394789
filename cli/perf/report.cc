#include "cli/perf/report.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "cli/terminal/json.h"
#include "cli/terminal/table.h"

namespace weft::perf {
namespace {

using terminal::Json;
using terminal::Table;

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

// The median of per-round ratios to the first plugin, since only samples of the same round saw the
// same noise. NaN if all samples of the first plugin are 0.
double Ratio(const Report::Row& row, size_t plugin) {
  std::vector<double> ratios;
  for (size_t round = 0; round < row.samples.front().size(); ++round) {
    const double base = row.samples.front()[round];
    if (base != 0) ratios.push_back(row.samples[plugin][round] / base);
  }
  return ratios.empty() ? std::nan("") : Median(std::move(ratios));
}

Table TableFor(const Report::Row& row) {
  std::vector<Table::Column> columns = {{"workload"}, {"unit"}};
  for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
    columns.push_back({row.labels[plugin], Table::Align::kRight});
    if (plugin != 0) columns.push_back({"ratio", Table::Align::kRight});
  }
  return Table(columns);
}

std::vector<Table::Cell> CellsOf(const Report::Row& row) {
  std::vector<Table::Cell> cells = {{NameOf(row.workload)}, {std::string(UnitOf(row.workload))}};
  for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
    cells.push_back({terminal::FormatThreeDigits(Median(row.samples[plugin]))});
    if (plugin == 0) continue;
    const double ratio = Ratio(row, plugin);
    cells.push_back({std::isfinite(ratio) ? absl::StrFormat("%.2fx", ratio) : "-"});
  }
  return cells;
}

}  // namespace

std::string AsTable(const Report& report) {
  std::string text;
  for (auto row = report.rows.begin(); row != report.rows.end();) {
    Table table = TableFor(*row);
    const std::vector<std::string>& labels = row->labels;
    for (; row != report.rows.end() && row->labels == labels; ++row) table.Add(CellsOf(*row));
    absl::StrAppend(&text, text.empty() ? "" : "\n", table.Text(terminal::Palette::ForStdout()));
  }
  return text;
}

std::string AsJson(const Report& report) {
  Json workloads = Json::Array();
  for (const Report::Row& row : report.rows) {
    Json results = Json::Array();
    for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
      results.Append(Json::Object({{"plugin", row.labels[plugin]},
                                   {"median", Median(row.samples[plugin])},
                                   {"ratio", Ratio(row, plugin)},
                                   {"samples", row.samples[plugin]}}));
    }
    workloads.Append(Json::Object({{"workload", NameOf(row.workload)},
                                   {"unit", UnitOf(row.workload)},
                                   {"results", results}}));
  }
  return Json::Object({{"workloads", workloads}}).Text();
}

}  // namespace weft::perf
