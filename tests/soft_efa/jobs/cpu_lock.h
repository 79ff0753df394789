#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include "core/file_descriptor.h"
#include "core/pinned.h"
#include "tests/support/must.h"

namespace weft::test {

// Long cases run side by side. Starting a job and failing over take a whole core, so each case does
// that while it holds this lock, and the others only wait.
class CpuLock : Pinned {
 public:
  // The folder is the device's own.
  CpuLock() : file_(open("/dev/shm/cpu.lock", O_CREAT | O_RDWR | O_CLOEXEC, S_IRWXU)) {
    if (flock(file_.get(), LOCK_EX) != 0) Must(absl::ErrnoToStatus(errno, "flock"));
  }
  // Closing would not do, as the ranks have inherited the descriptor.
  ~CpuLock() { flock(file_.get(), LOCK_UN); }

 private:
  const FileDescriptor file_;
};

}  // namespace weft::test
