#pragma once

#include <map>
#include <string>
#include <string_view>

namespace weft {

using Environment = std::map<std::string, std::string, std::less<>>;

// Returns the variables whose names begin with `prefix`.
Environment ReadProcessEnvironment(std::string_view prefix = "");

// Returns the value without surrounding spaces or quotes, or empty if the variable is unset.
std::string_view ValueOf(const Environment& environment, std::string_view variable);

}  // namespace weft
