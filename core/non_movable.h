#pragma once

namespace weft {

// Base class for types whose address must stay stable: neither copyable nor movable.
class NonMovable {
 public:
  NonMovable(const NonMovable&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;

 protected:
  NonMovable() = default;
  ~NonMovable() = default;
};

}  // namespace weft
