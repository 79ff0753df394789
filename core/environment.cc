#include "core/environment.h"

#include <unistd.h>

#include "core/units.h"

namespace weft {

Environment ReadProcessEnvironment(std::string_view prefix) {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(prefix)) continue;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

std::string_view ValueOf(const Environment& environment, std::string_view variable) {
  const auto found = environment.find(variable);
  return found == environment.end() ? "" : StripQuotes(found->second);
}

}  // namespace weft
