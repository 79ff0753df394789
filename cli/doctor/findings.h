#pragma once

#include <string_view>

#include "absl/strings/ascii.h"
#include "cli/doctor/report.h"

namespace weft::doctor {

// Makes a finding from a plugin message. If the message ends with a suggested fix, splits that off.
inline Finding FindingFrom(Finding::Severity severity, std::string_view message,
                           std::string_view default_fix) {
  for (const std::string_view marker :
       {". Add to the job script: ", ". Install ", ": check that ", "; give every ", "; set "}) {
    const size_t at = message.find(marker);
    if (at == std::string_view::npos) continue;
    std::string fix(message.substr(at + 2));
    fix.front() = absl::ascii_tolower(static_cast<unsigned char>(fix.front()));
    return {severity, std::string(message.substr(0, at)), fix};
  }
  return {severity, std::string(message), std::string(default_fix)};
}

}  // namespace weft::doctor
