#pragma once

#include <source_location>
#include <string_view>

namespace weft {

[[noreturn]] void DieOfBrokenInvariant(std::string_view invariant, std::source_location where);

// Stops the process, in every build, when Weft itself is wrong. Bad input is never a Check.
inline void Check(bool holds, std::string_view invariant,
                  std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    DieOfBrokenInvariant(invariant, where);
  }
}

}  // namespace weft
