#pragma once

#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "core/clock.h"
#include "core/file_descriptor.h"

// Helpers for the background threads that Weft runs inside an application.

namespace weft {

// Starts a thread with all signals blocked, so they go to the application. `name` must be a
// literal.
absl::Status StartThread(const char* name, std::function<void()> body, std::thread& thread);

// A timed wait that another thread can interrupt. Thread-safe after Init.
class Alarm {
 public:
  // Idempotent.
  absl::Status Prepare();
  // Wakes the current WaitFor, or the next one if no thread is waiting.
  void Ring() const;
  void Sleep(Duration duration) const;

 private:
  FileDescriptor bell_;
};

}  // namespace weft
