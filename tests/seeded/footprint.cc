#include "tests/seeded/footprint.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>

#include "core/mapped_pages.h"
#include "tests/sim/control.h"
#include "tests/support/usage.h"

namespace {

std::atomic<size_t>& MappedBytes() {
  static constinit std::atomic<size_t> bytes = 0;
  return bytes;
}

}  // namespace

// A sanitizer must see these calls itself.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static size_t RoundUpToPages(size_t size) {
  const size_t page = weft::MappedPages::PageSize();
  return (size + page - 1) / page * page;
}

// These interpose glibc's for every library but glibc, so malloc's own mappings are not counted.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* hint, size_t size, int protection, int flags, int file, off_t offset) noexcept {
  auto* start =
      std::bit_cast<void*>(syscall(SYS_mmap, hint, size, protection, flags, file, offset));
  if (start != MAP_FAILED) MappedBytes() += RoundUpToPages(size);
  return start;
}

int munmap(void* start, size_t size) noexcept {
  const auto result = static_cast<int>(syscall(SYS_munmap, start, size));
  if (result == 0) MappedBytes() -= RoundUpToPages(size);
  return result;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif

namespace weft::seeded {

Footprint FootprintNow() {
  // Read this first: another thread may run while this one waits for the simulator's lock.
  const auto simulator = static_cast<double>(sim::Simulator().HeapBytes());
  return {static_cast<double>(test::HeapBytesInUse()) - simulator,
          static_cast<double>(MappedBytes().load())};
}

}  // namespace weft::seeded
