#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "core/lock.h"

namespace weft::fabric {

// shm reaches an endpoint in the same process through that endpoint's own mapping, and crashes if
// it has been closed. So an endpoint that is done is only left unpolled, here, until the last of
// its neighbours is done too. Thread-safe.
class Graveyard : Pinned {
 public:
  void CountLiving() {
    Guard guard(mutex_);
    ++living_;
  }

  // Once for each CountLiving.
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
