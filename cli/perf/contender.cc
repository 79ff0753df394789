#include "cli/perf/contender.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace weft::perf {

absl::StatusOr<Contender> ParseContender(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ',');
  Contender contender{.path = std::string(parts.front())};
  // An equals sign after a slash belongs to the path.
  if (const size_t split = contender.path.find_first_of("=/");
      split != std::string::npos && contender.path[split] == '=') {
    contender.label = contender.path.substr(0, split);
    contender.path.erase(0, split + 1);
  }
  if (contender.path.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' names no plugin file"));
  }
  // dlopen does not search the current directory for a bare file name.
  std::error_code absent;
  if (contender.path.find('/') == std::string::npos &&
      std::filesystem::exists(contender.path, absent)) {
    contender.path.insert(0, "./");
  }
  if (contender.label.empty()) {
    const std::string stem = std::filesystem::path(contender.path).stem();
    contender.label = absl::StripPrefix(stem, "libnccl-net-");
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    const size_t equals = parts[i].find('=');
    if (equals != 0 && equals != std::string_view::npos) {
      contender.variables.emplace_back(parts[i].substr(0, equals), parts[i].substr(equals + 1));
    } else if (equals != 0 && !contender.variables.empty()) {
      // Continues a value that itself contains commas.
      absl::StrAppend(&contender.variables.back().second, ",", parts[i]);
    } else {
      return absl::InvalidArgumentError(absl::StrCat("'", parts[i], "' is not NAME=VALUE"));
    }
  }
  return contender;
}

}  // namespace weft::perf
