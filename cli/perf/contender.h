#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::perf {

// A plugin to be measured, and the variables that it runs with.
struct Contender {
  std::string label;
  std::string path;
  std::vector<std::pair<std::string, std::string>> variables;
};

// Reads "[LABEL=]PATH[,NAME=VALUE]...". Without a label, libnccl-net-x.so is called x.
absl::StatusOr<Contender> ParseContender(std::string_view text);

}  // namespace weft::perf
