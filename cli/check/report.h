#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/check/runner.h"

namespace weft::check {

struct Report {
  size_t Count(Level level, Verdict verdict) const;
  size_t CountFatalFailures() const;

  std::string path;
  // Unset if the plugin did not load.
  std::optional<std::string> name;
  std::optional<int> version;
  int device;
  // Whether a failed promise.* case fails the whole check.
  bool strict;
  std::vector<CaseResult> results;
};

std::string AsText(const Report& report);
std::string AsJson(const Report& report);

std::string ListAsText(const std::vector<const Case*>& cases);
std::string ListAsJson(const std::vector<const Case*>& cases);

}  // namespace weft::check
