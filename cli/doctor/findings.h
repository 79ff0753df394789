#pragma once

#include <string_view>

#include "absl/strings/ascii.h"
#include "cli/doctor/report.h"

namespace weft::doctor {

// For one of the plugin's own messages, many of which end with their fix.
inline Finding FindingFrom(Finding::Severity severity, std::string_view message,
                           std::string_view fix_otherwise) {
  for (const std::string_view marker :
       {". Add to the job script: ", ". Install ", ": check that ", "; give every ", "; set "}) {
    const size_t at = message.find(marker);
    if (at == std::string_view::npos) continue;
    std::string fix(message.substr(at + 2));
    fix.front() = absl::ascii_tolower(static_cast<unsigned char>(fix.front()));
    return {severity, std::string(message.substr(0, at)), fix};
  }
  return {severity, std::string(message), std::string(fix_otherwise)};
}

}  // namespace weft::doctor
