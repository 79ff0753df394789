#include "cli/perf/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "core/log.h"

namespace weft::perf {
namespace {

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2;
}

// Not finite if the first plugin's figure is 0.
double Ratio(const Report::Row& row, size_t plugin) {
  return Median(row.samples[plugin]) / Median(row.samples.front());
}

std::string ThreeDigits(double figure) {
  const int decimals = figure >= 100 ? 0 : figure >= 10 ? 1 : figure >= 1 ? 2 : 3;
  return absl::StrFormat("%.*f", decimals, figure);
}

int WidthOf(const Report::Row& row, size_t plugin) {
  return std::max(8, static_cast<int>(row.labels[plugin].size()));
}

std::string HeadingFor(const Report::Row& row) {
  std::string line = absl::StrFormat("%-18s %-8s", "workload", "unit");
  for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
    absl::StrAppendFormat(&line, "  %*s%s", WidthOf(row, plugin), Printable(row.labels[plugin]),
                          plugin == 0 ? "" : "    ratio");
  }
  return line + "\n";
}

std::string LineFor(const Report::Row& row) {
  std::string line = absl::StrFormat("%-18s %-8s", NameOf(row.workload), UnitOf(row.workload));
  for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
    absl::StrAppendFormat(&line, "  %*s", WidthOf(row, plugin),
                          ThreeDigits(Median(row.samples[plugin])));
    if (plugin == 0) continue;
    const double ratio = Ratio(row, plugin);
    absl::StrAppendFormat(&line, " %8s",
                          std::isfinite(ratio) ? absl::StrFormat("%.2fx", ratio) : "-");
  }
  return line + "\n";
}

}  // namespace

std::string AsTable(const Report& report) {
  std::string table;
  const Report::Row* above = nullptr;
  for (const Report::Row& row : report.rows) {
    if (above == nullptr || above->labels != row.labels) {
      absl::StrAppend(&table, above == nullptr ? "" : "\n", HeadingFor(row));
    }
    table += LineFor(row);
    above = &row;
  }
  return table;
}

std::string AsJson(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json workloads = Json::array();
  for (const Report::Row& row : report.rows) {
    Json results = Json::array();
    for (size_t plugin = 0; plugin < row.labels.size(); ++plugin) {
      results.push_back({{"plugin", row.labels[plugin]},
                         {"median", Median(row.samples[plugin])},
                         {"ratio", Ratio(row, plugin)},
                         {"samples", row.samples[plugin]}});
    }
    workloads.push_back(
        {{"workload", NameOf(row.workload)}, {"unit", UnitOf(row.workload)}, {"results", results}});
  }
  return Json{{"workloads", workloads}}.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::perf
