#pragma once

#include <memory>
#include <optional>
#include <span>

#include "cli/doctor/report.h"
#include "cli/driver/proxy_loop.h"
#include "core/mapped_pages.h"
#include "runtime/runtime.h"

namespace weft::doctor {

// One connection in each direction over a single NIC. Uses the protocol that a job would, but with
// no other rail to fail over to. Not thread-safe.
class RailConnection : NonMovable {
 public:
  static constexpr size_t kMaxMessageSize = size_t{1} << 20;

  static absl::StatusOr<std::unique_ptr<RailConnection>> Create();
  RailConnection(MappedPages memory, std::unique_ptr<Runtime> runtime)
      : memory_(std::move(memory)), runtime_(std::move(runtime)) {}
  ~RailConnection() { runtime_->CloseWorkers(worker_key_); }

  // Closes any earlier connections, and returns the connect handle for the peer.
  absl::StatusOr<std::string> Listen(std::string_view nic);
  // This call and later ones fail after `idle_timeout` without progress.
  absl::Status Connect(std::string_view handle, Duration idle_timeout);

  // Both get a message's index and bytes: a Filler before the send, a Checker after the receive.
  using Filler = absl::FunctionRef<void(uint64_t, std::span<std::byte>)>;
  using Checker = absl::FunctionRef<absl::Status(uint64_t, std::span<const std::byte>)>;
  absl::Status Send(uint64_t count, size_t size, Filler fill);
  absl::Status Receive(uint64_t count, size_t size, Checker check);

 private:
  static constexpr size_t kDepth = driver::ProxyLoop::kDepth;

  struct CommState {
    std::span<std::byte> Slot(uint64_t number, size_t size) const {
      return memory.subspan(number % kDepth * kMaxMessageSize, size);
    }

    Comm* comm = nullptr;
    std::span<std::byte> memory;
    MrHandle* mhandle = nullptr;
  };

  absl::Status Transfer(const CommState& state, uint64_t count, size_t size, Filler fill,
                        Checker check);
  // Unless the last attempt `progressed`, yields the CPU, and fails once the idle timeout is up.
  absl::Status YieldOrTimeOut(bool progressed);

  // Declared before the runtime, which may use this memory until it is destroyed.
  const MappedPages memory_;
  const std::unique_ptr<Runtime> runtime_;
  const WorkerKey worker_key_{WorkerKey::Kind::kCommunicator, 1};
  int device_ = 0;
  Listener* listener_ = nullptr;
  CommState out_;
  CommState in_;
  Duration idle_timeout_{};
  std::optional<Instant> idle_since_;
};

}  // namespace weft::doctor
