#pragma once

#include <source_location>
#include <string_view>

namespace weft {

[[noreturn]] void DieOfBrokenInvariant(std::string_view invariant, std::source_location where);

// Aborts, in every build, when an internal invariant is violated. Never use it for bad input.
inline void Check(bool holds, std::string_view invariant,
                  std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    DieOfBrokenInvariant(invariant, where);
  }
}

}  // namespace weft
