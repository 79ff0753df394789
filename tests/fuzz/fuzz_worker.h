#pragma once

#include <memory>

#include "protocols/base/connection_manager.h"
#include "runtime/worker.h"

namespace weft::fuzz {

// A worker for messages, without a runtime or a progress thread.
struct FuzzWorker {
  const WorkerResources& resources() const { return worker->resources(); }
  bool failed() const { return resources().engine.failed(); }

  std::unique_ptr<Worker> worker;
  ConnectionManager& connections;
};

// As closeSend does before it closes a comm.
inline void RequestDeliveryAcks(const WorkerResources& resources) {
  const LockGuard guard(resources.engine);
  resources.control_plane.deliveries().RequestAcks(Clock::now());
  resources.engine.PollAll();
}

// One pass of the progress thread.
inline void PollInBackground(const WorkerResources& resources) {
  const LockGuard guard(resources.engine);
  resources.engine.PollInBackground();
}

}  // namespace weft::fuzz
