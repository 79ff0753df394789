#pragma once

#include <array>
#include <memory>
#include <span>

#include "cli/doctor/report.h"
#include "core/pages.h"
#include "protocols/node.h"

namespace weft::doctor {

// A connection each way over one NIC, through the protocol that a job would use, but with no other
// rail to fall back on. Not thread-safe.
class RailEnd : Pinned {
 public:
  static constexpr size_t kLargestMessage = size_t{1} << 20;

  static absl::StatusOr<std::unique_ptr<RailEnd>> Start();
  RailEnd(Pages memory, std::unique_ptr<Node> node)
      : memory_(std::move(memory)), node_(std::move(node)) {}
  ~RailEnd() { node_->Retire(owner_); }

  // Drops the connections before, and gives the handle for the other end.
  absl::StatusOr<std::string> Listen(std::string_view nic);
  // From now on, a call fails once nothing has happened for `patience`.
  absl::Status Connect(std::string_view handle, Duration patience);

  // Each is called with a message's number and bytes: before it is sent, or once it has arrived.
  using Filler = absl::FunctionRef<void(uint64_t, std::span<std::byte>)>;
  using Checker = absl::FunctionRef<absl::Status(uint64_t, std::span<const std::byte>)>;
  absl::Status Send(uint64_t count, size_t size, Filler fill);
  absl::Status Receive(uint64_t count, size_t size, Checker check);

 private:
  // NCCL's depth per connection.
  static constexpr size_t kDepth = 8;

  struct Way {
    std::span<std::byte> Slot(uint64_t number, size_t size) const {
      return memory.subspan(number % kDepth * kLargestMessage, size);
    }

    Comm* comm = nullptr;
    std::span<std::byte> memory;
    Registration* registration = nullptr;
  };

  absl::Status Move(const Way& way, uint64_t count, size_t size, Filler fill, Checker check);
  // `progressed` says whether the last attempt came to anything.
  absl::Status Pace(bool progressed);

  // Before the node, which may hold on to it.
  const Pages memory_;
  const std::unique_ptr<Node> node_;
  const Owner owner_{.key = 1, .retires = true};
  int device_ = 0;
  Listener* listener_ = nullptr;
  Way out_;
  Way in_;
  Duration patience_{};
  std::optional<Instant> idle_since_;
};

}  // namespace weft::doctor
