#pragma once

namespace weft::nccl {

// A set of lambdas that converts to the function pointer whose signature a vtable slot needs.
template <typename... Functions>
struct OneOf : Functions... {};
template <typename... Functions>
OneOf(Functions...) -> OneOf<Functions...>;

}  // namespace weft::nccl
