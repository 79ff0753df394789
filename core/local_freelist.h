#pragma once

#include <utility>

#include "core/freelist.h"

namespace weft {

// A Freelist bundled with the Cache of its single user. Not thread-safe.
template <typename T>
class LocalFreelist : NonMovable {
 public:
  using Handle = Freelist<T>::Handle;

  explicit LocalFreelist(Freelist<T> list) : list_(std::move(list)), cache_(list_) {}

  // Returns an empty handle if the pool cannot grow; growth_failure() has the reason.
  template <typename... Args>
  [[nodiscard]] Handle Allocate(Args&&... args) {
    return cache_.Allocate(std::forward<Args>(args)...);
  }
  // If true, the next Allocate cannot fail.
  bool has_entry() const { return cache_.has_entry(); }
  void Release(Handle handle) { cache_.ReleaseOwn(std::move(handle)); }
  absl::Status growth_failure() const { return list_.growth_failure(); }

 private:
  Freelist<T> list_;
  Freelist<T>::Cache cache_;
};

}  // namespace weft
