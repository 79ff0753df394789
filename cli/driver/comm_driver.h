#pragma once

#include <array>
#include <optional>
#include <span>

#include "cli/driver/plugin.h"

namespace weft::driver {

// Owns a comm and one registration, and drives them as NCCL's proxy does: a few requests in flight,
// of which only the oldest is tested. Not thread-safe.
class CommDriver : NonMovable {
 public:
  enum class Direction { kSending, kReceiving };

  // The number of requests that NCCL keeps in flight per connection.
  static constexpr uint64_t kDepth = 8;

  CommDriver(Plugin& plugin, Direction direction, void* comm)
      : plugin_(plugin), direction_(direction), comm_(comm) {}
  ~CommDriver();

  void* comm() const { return comm_; }
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  bool has_room() const { return posted_ - completed_ < kDepth; }
  bool idle() const { return posted_ == completed_; }

  // Replaces any earlier registration. Every posted buffer must lie within `bytes`.
  absl::Status Register(std::span<std::byte> bytes);
  // Requires has_room(). Returns false if the plugin asks for a retry.
  absl::StatusOr<bool> TryPost(std::span<std::byte> bytes);
  // Requires a request in flight. Returns its size if it is done.
  absl::StatusOr<std::optional<size_t>> TestOldest();

  // These spin until the plugin accepts or completes the request.
  absl::Status Post(std::span<std::byte> bytes);
  absl::StatusOr<size_t> AwaitOldest();

 private:
  absl::Status Deregister();

  Plugin& plugin_;
  const Direction direction_;
  void* const comm_;
  // Optional, because null is a valid MR handle.
  std::optional<void*> mhandle_;
  std::array<void*, kDepth> requests_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

}  // namespace weft::driver
