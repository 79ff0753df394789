#pragma once

namespace weft::nccl {

// Converts to whichever of its functions has the signature that a table's slot wants.
template <typename... Functions>
struct OneOf : Functions... {};
template <typename... Functions>
OneOf(Functions...) -> OneOf<Functions...>;

}  // namespace weft::nccl
