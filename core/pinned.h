#pragma once

namespace weft {

// Base class for types whose address must stay stable: neither copyable nor movable.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

}  // namespace weft
