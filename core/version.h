#pragma once

namespace weft {

// The packages take theirs from this line too.
inline constexpr const char* kVersion = "0.1.0";

}  // namespace weft
