#pragma once

namespace weft::nccl {

// A set of lambdas that converts to the function pointer whose signature a vtable slot needs.
template <typename... Functions>
struct Overloaded : Functions... {};
template <typename... Functions>
Overloaded(Functions...) -> Overloaded<Functions...>;

}  // namespace weft::nccl
