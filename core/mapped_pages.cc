#include "core/mapped_pages.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace weft {

size_t MappedPages::PageSize() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

absl::StatusOr<MappedPages> MappedPages::Map(size_t size, Sharing sharing) {
  const int flags = MAP_ANONYMOUS | (sharing == Sharing::kPrivate ? MAP_PRIVATE : MAP_SHARED);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) {
    const int error = errno;
    return absl::ErrnoToStatus(error, absl::StrCat("cannot map ", size, " bytes"));
  }
  const size_t page = PageSize();
  return MappedPages({static_cast<std::byte*>(start), (size + page - 1) / page * page});
}

MappedPages::~MappedPages() {
  if (bytes_.empty()) return;
  // ASan poisoning would outlive the mapping and affect the next mapping at this address.
  ASAN_UNPOISON_MEMORY_REGION(bytes_.data(), bytes_.size());
  munmap(bytes_.data(), bytes_.size());
}

}  // namespace weft
