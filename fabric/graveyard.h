#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "core/lock.h"

namespace weft::fabric {

// shm accesses a peer endpoint in the same process through that endpoint's own mapping, and crashes
// if it has been closed. So finished endpoints stay open here, unpolled, until the last user on the
// NIC is done. Thread-safe.
class Graveyard : Pinned {
 public:
  void CountLiving() {
    Guard guard(mutex_);
    ++living_;
  }

  // Call once per AddUser. The last call destroys all deferred objects.
  void Bury(std::shared_ptr<void> remains) {
    Guard guard(mutex_);
    remains_.push_back(std::move(remains));
    if (--living_ == 0) remains_.clear();
  }

 private:
  Mutex mutex_;
  size_t living_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::shared_ptr<void>> remains_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::fabric
