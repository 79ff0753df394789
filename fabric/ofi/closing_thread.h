#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "core/non_movable.h"

namespace weft::fabric {

// Destroys libfabric objects on a dedicated thread, because a close can block while the NIC retries
// an unresponsive peer. Neither the destructor nor process exit waits for a blocked close.
class ClosingThread : NonMovable {
 public:
  // If no thread can be started, destroys the objects before returning.
  explicit ClosingThread(std::shared_ptr<void> objects);
  ~ClosingThread();

  bool done() const { return *done_; }

 private:
  // Shared with the thread, which may outlive this object.
  const std::shared_ptr<std::atomic<bool>> done_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

}  // namespace weft::fabric
