#pragma once

#include <array>
#include <optional>
#include <span>

#include "cli/driver/plugin.h"

namespace weft::driver {

// Owns a comm and one registration, and drives them as NCCL's proxy does: a few requests in flight,
// of which only the oldest is tested. Not thread-safe.
class Pipe : Pinned {
 public:
  enum class End { kSending, kReceiving };

  // NCCL's depth per connection.
  static constexpr uint64_t kDepth = 8;

  Pipe(Plugin& plugin, End end, void* comm) : plugin_(plugin), end_(end), comm_(comm) {}
  ~Pipe();

  void* comm() const { return comm_; }
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  bool has_room() const { return posted_ - completed_ < kDepth; }
  bool idle() const { return posted_ == completed_; }

  // Every buffer posted must lie within `bytes`. Replaces the registration before.
  absl::Status Register(std::span<std::byte> bytes);
  // Needs room. False if the plugin asks for a retry.
  absl::StatusOr<bool> TryPost(std::span<std::byte> bytes);
  // Needs a request in flight. Gives its size once it is done.
  absl::StatusOr<std::optional<size_t>> TestOldest();

  // These spin until the plugin obliges.
  absl::Status Post(std::span<std::byte> bytes);
  absl::StatusOr<size_t> AwaitOldest();

 private:
  absl::Status Deregister();

  Plugin& plugin_;
  const End end_;
  void* const comm_;
  // A plugin may choose null as its handle.
  std::optional<void*> memory_;
  std::array<void*, kDepth> requests_{};
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
};

}  // namespace weft::driver
