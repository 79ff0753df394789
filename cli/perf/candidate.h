#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::perf {

// A plugin to measure, and the environment variables to set for it.
struct Candidate {
  std::string label;
  std::string path;
  std::vector<std::pair<std::string, std::string>> variables;
};

// Parses "[LABEL=]PATH[,NAME=VALUE]...". The default label of libnccl-net-x.so is x.
absl::StatusOr<Candidate> ParseCandidate(std::string_view text);

}  // namespace weft::perf
