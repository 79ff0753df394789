#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::status {

// One line of Prometheus's text format.
struct Sample {
  // Returns an empty string if the sample has no such label.
  std::string_view Label(std::string_view key) const;

  std::string name;
  std::vector<std::pair<std::string, std::string>> labels;
  double value = 0;
};

// Fails with the number of the first line that is neither a sample nor a comment.
absl::StatusOr<std::vector<Sample>> ParsePrometheus(std::string_view text);

}  // namespace weft::status
