#pragma once

#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "core/clock.h"
#include "core/file_descriptor.h"

// For the threads that Weft runs in the background of an application.

namespace weft {

// The thread gets no signals, as those are for the application's own. `name` is a literal.
absl::Status StartThread(const char* name, std::function<void()> body, std::thread& thread);

// A sleep that another thread can end. Thread-safe once it is prepared.
class Alarm {
 public:
  // May be called again.
  absl::Status Prepare();
  // Ends the sleep, or else the next one.
  void Ring() const;
  void Sleep(Duration duration) const;

 private:
  FileDescriptor bell_;
};

}  // namespace weft
