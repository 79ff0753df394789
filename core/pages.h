#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace weft {

// An anonymous mapping of zeroed pages. Registered memory must not share a page with other data,
// because some NIC drivers exclude registered pages from a forked child.
class Pages {
 public:
  enum class Sharing { kPrivate, kWithChildren };

  static size_t PageSize();
  // Rounds `size` up to whole pages.
  static absl::StatusOr<Pages> Map(size_t size, Sharing sharing = Sharing::kPrivate);

  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&&) = delete;
  ~Pages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  explicit Pages(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

}  // namespace weft
