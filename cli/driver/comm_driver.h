#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "cli/driver/plugin.h"
#include "cli/driver/proxy_loop.h"
#include "core/status.h"

namespace weft::driver {

// Owns a plugin's comm and one registration, and runs a proxy loop on them. Not thread-safe.
class CommDriver : NonMovable {
 public:
  enum class Direction { kSending, kReceiving };

  CommDriver(Plugin& plugin, Direction direction, void* comm)
      : plugin_(plugin), direction_(direction), comm_(comm) {}
  ~CommDriver();

  void* comm() const { return comm_; }
  const ProxyLoop& loop() const { return loop_; }

  // Replaces any earlier registration. Every posted buffer must lie within `bytes`.
  absl::Status Register(std::span<std::byte> bytes);
  void AddMessages(uint64_t count) { loop_.AddMessages(count); }

  // Runs ProxyLoop::Step. `buffer_of(message)` returns the bytes to post, and
  // `on_done(message, size)` returns a status.
  template <typename BufferOf, typename OnDone>
  absl::StatusOr<bool> Step(const BufferOf& buffer_of, const OnDone& on_done) {
    return loop_.Step(
        [&](uint64_t message, void** request) { return PostBuffer(buffer_of(message), request); },
        [&](uint64_t message, void* request) { return TestRequest(message, request, on_done); });
  }

  // Requires loop().can_post(). Spins until the plugin accepts the message.
  absl::Status Post(std::span<std::byte> bytes);
  // Requires a request in flight. Spins until it is done, and returns its size.
  absl::StatusOr<size_t> AwaitOldest();

 private:
  absl::Status PostBuffer(std::span<std::byte> bytes, void** request) {
    void* mhandle = mhandle_.value_or(nullptr);
    return direction_ == Direction::kSending
               ? StatusOf("isend",
                          plugin_.Send(comm_, bytes.data(), bytes.size(), mhandle, request))
               : StatusOf("irecv",
                          plugin_.Receive(comm_, bytes.data(), bytes.size(), mhandle, request));
  }

  template <typename OnDone>
  absl::StatusOr<bool> TestRequest(uint64_t message, void* request, const OnDone& on_done) {
    int done = 0;
    int size = 0;
    WEFT_RETURN_IF_ERROR(StatusOf("test", plugin_.Test(request, &done, &size)));
    if (done == 0) return false;
    WEFT_RETURN_IF_ERROR(on_done(message, static_cast<size_t>(size)));
    return true;
  }

  absl::Status Deregister();

  Plugin& plugin_;
  const Direction direction_;
  void* const comm_;
  // Optional, because null is a valid MR handle.
  std::optional<void*> mhandle_;
  ProxyLoop loop_{0};
};

}  // namespace weft::driver
