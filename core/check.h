#pragma once

#include <source_location>
#include <string_view>

namespace weft {

[[noreturn]] void CheckFailed(std::string_view invariant, std::source_location location);

// Aborts, in every build, when an internal invariant is violated. Never use it for bad input.
inline void Check(bool condition, std::string_view invariant,
                  std::source_location location = std::source_location::current()) {
  if (!condition) [[unlikely]] {
    CheckFailed(invariant, location);
  }
}

}  // namespace weft
