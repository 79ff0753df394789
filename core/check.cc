#include "core/check.h"

#include <cstdio>
#include <cstdlib>

namespace weft {

void DieOfBrokenInvariant(std::string_view invariant, std::source_location where) {
  std::fprintf(stderr, "Weft: internal error at %s:%u: expected that %.*s\n", where.file_name(),
               where.line(), static_cast<int>(invariant.size()), invariant.data());
  std::abort();
}

}  // namespace weft
