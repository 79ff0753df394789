#pragma once

namespace weft {

// packaging/pack.sh also reads the version from this line.
inline constexpr const char* kVersion = "0.1.0";

}  // namespace weft
