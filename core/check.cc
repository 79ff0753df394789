#include "core/check.h"

#include <cstdio>
#include <cstdlib>

namespace weft {

void CheckFailed(std::string_view invariant, std::source_location location) {
  std::fprintf(stderr, "Weft: internal error at %s:%u: expected that %.*s\n", location.file_name(),
               location.line(), static_cast<int>(invariant.size()), invariant.data());
  std::abort();
}

}  // namespace weft
