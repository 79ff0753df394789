#include "cli/perf/candidate.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace weft::perf {

absl::StatusOr<Candidate> ParseCandidate(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ',');
  Candidate candidate{.path = std::string(parts.front())};
  // An equals sign after a slash belongs to the path.
  if (const size_t split = candidate.path.find_first_of("=/");
      split != std::string::npos && candidate.path[split] == '=') {
    candidate.label = candidate.path.substr(0, split);
    candidate.path.erase(0, split + 1);
  }
  if (candidate.path.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' names no plugin file"));
  }
  // dlopen does not search the current directory for a bare file name.
  std::error_code absent;
  if (candidate.path.find('/') == std::string::npos &&
      std::filesystem::exists(candidate.path, absent)) {
    candidate.path.insert(0, "./");
  }
  if (candidate.label.empty()) {
    const std::string stem = std::filesystem::path(candidate.path).stem();
    candidate.label = absl::StripPrefix(stem, "libnccl-net-");
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    const size_t equals = parts[i].find('=');
    if (equals != 0 && equals != std::string_view::npos) {
      candidate.variables.emplace_back(parts[i].substr(0, equals), parts[i].substr(equals + 1));
    } else if (equals != 0 && !candidate.variables.empty()) {
      // Continues a value that itself contains commas.
      absl::StrAppend(&candidate.variables.back().second, ",", parts[i]);
    } else {
      return absl::InvalidArgumentError(absl::StrCat("'", parts[i], "' is not NAME=VALUE"));
    }
  }
  return candidate;
}

}  // namespace weft::perf
