#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace weft {

// An anonymous mapping of zeroed pages. Registered memory must not share a page with other data,
// because some NIC drivers exclude registered pages from a forked child.
class MappedPages {
 public:
  enum class Sharing { kPrivate, kShared };

  static size_t PageSize();
  // Rounds `size` up to whole pages.
  static absl::StatusOr<MappedPages> Map(size_t size, Sharing sharing = Sharing::kPrivate);

  MappedPages(MappedPages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedPages& operator=(MappedPages&&) = delete;
  ~MappedPages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  explicit MappedPages(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

}  // namespace weft
