#pragma once

#include <functional>
#include <future>
#include <vector>

#include "core/lock.h"

namespace weft::nccl_rig {

// Launched work that may not have finished. It implements both a CUDA stream and an event, which is
// a snapshot of a stream's work. Thread-safe.
class CudaStream {
 public:
  using Work = std::vector<std::shared_future<void>>;

  // Runs `body` on a thread of its own, after all earlier work of this stream.
  std::shared_future<void> Launch(std::function<void()> body);
  void Add(const Work& work);
  void Replace(Work work);

  Work Unfinished();
  void Synchronize();

 private:
  void RemoveFinished() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  Work work_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::nccl_rig
