#pragma once

#include <string>

#include "cli/doctor/report.h"
#include "cli/terminal/palette.h"

namespace weft::doctor {

std::string AsText(const Report& report, const terminal::Palette& palette);
std::string AsJson(const Report& report);

}  // namespace weft::doctor
