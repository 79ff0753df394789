#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include "core/file_descriptor.h"
#include "core/non_movable.h"
#include "tests/support/must.h"

namespace weft::test {

// Long cases run in parallel. Starting a job and failing over take a whole core, so a case holds
// this lock during those phases, and releases it while it only waits.
class CpuLock : NonMovable {
 public:
  // /dev/shm is private to the device's mount namespace.
  CpuLock() : file_(open("/dev/shm/cpu.lock", O_CREAT | O_RDWR | O_CLOEXEC, S_IRWXU)) {
    if (flock(file_.get(), LOCK_EX) != 0) Must(absl::ErrnoToStatus(errno, "flock"));
  }
  // Closing the descriptor would not unlock, because the ranks have inherited it.
  ~CpuLock() { flock(file_.get(), LOCK_UN); }

 private:
  const FileDescriptor file_;
};

}  // namespace weft::test
