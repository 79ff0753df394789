#pragma once

#include <map>
#include <string>
#include <string_view>

namespace weft {

// Variable names and their values.
using Environment = std::map<std::string, std::string, std::less<>>;

// Those whose names begin with `prefix`.
Environment ReadProcessEnvironment(std::string_view prefix = "");

// Without spaces or quotes around it. Empty for a variable that is unset or blank.
std::string_view ValueOf(const Environment& environment, std::string_view variable);

}  // namespace weft
