#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "core/pinned.h"

namespace weft::fabric {

// Destroys libfabric objects on a thread of their own, since that may block for as long as a silent
// NIC retries. Neither dropping this nor the process's exit waits for a close that blocks.
class ClosingThread : Pinned {
 public:
  // Without a thread to be had, the objects are destroyed before this returns.
  explicit ClosingThread(std::shared_ptr<void> objects);
  ~ClosingThread();

  bool done() const { return *done_; }

 private:
  // Shared with the thread, which may outlive this.
  const std::shared_ptr<std::atomic<bool>> done_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

}  // namespace weft::fabric
