#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace weft {

// Zeroed whole pages of their own. Registered memory must share no page with other data: some NIC
// drivers keep registered pages from a forked child.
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
