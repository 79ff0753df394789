#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "core/lock.h"

namespace weft::fabric {

// shm accesses a peer endpoint in the same process through that endpoint's own mapping, and crashes
// if it has been closed. So finished endpoints stay open here, unpolled, until the last user on the
// NIC is done. Thread-safe.
class DeferredClose : NonMovable {
 public:
  void AddUser() {
    LockGuard guard(mutex_);
    ++users_;
  }

  // Call once per AddUser. The last call destroys all deferred objects.
  void Defer(std::shared_ptr<void> objects) {
    LockGuard guard(mutex_);
    deferred_.push_back(std::move(objects));
    if (--users_ == 0) deferred_.clear();
  }

 private:
  Mutex mutex_;
  size_t users_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::shared_ptr<void>> deferred_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::fabric
