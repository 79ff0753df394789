#pragma once

#include <string>
#include <vector>

#include "cli/perf/workload.h"

namespace weft::perf {

struct Report {
  struct Row {
    Workload workload;
    // Ratios are relative to the first label.
    std::vector<std::string> labels;
    // Indexed by plugin, then by round.
    std::vector<std::vector<double>> samples;
  };

  std::vector<Row> rows;
};

std::string AsTable(const Report& report);
std::string AsJson(const Report& report);

}  // namespace weft::perf
