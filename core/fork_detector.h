#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include "core/mapped_pages.h"

namespace weft {

// Detects whether this process is a forked child of the one that created the object. On Linux 4.14
// and later the check needs no system call. Thread-safe.
class ForkDetector {
 public:
  ForkDetector() {
    auto page = MappedPages::Map(1);
    if (!page.ok() || madvise(page->bytes().data(), MappedPages::PageSize(), MADV_WIPEONFORK) != 0)
      return;
    page->bytes().front() = std::byte{1};
    wiped_in_child_.emplace(*std::move(page));
  }

  bool in_child() const {
    return wiped_in_child_ ? wiped_in_child_->bytes().front() == std::byte{0}
                           : getpid() != creator_pid_;
  }

 private:
  const pid_t creator_pid_ = getpid();
  std::optional<MappedPages> wiped_in_child_;
};

}  // namespace weft
