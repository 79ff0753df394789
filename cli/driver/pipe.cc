#include "cli/driver/pipe.h"

#include <utility>

#include "core/status.h"

namespace weft::driver {

Pipe::~Pipe() {
  Deregister().IgnoreError();
  if (end_ == End::kSending) {
    plugin_.CloseSend(comm_);
  } else {
    plugin_.CloseReceive(comm_);
  }
}

absl::Status Pipe::Register(std::span<std::byte> bytes) {
  WEFT_RETURN_IF_ERROR(Deregister());
  void* memory = nullptr;
  WEFT_RETURN_IF_ERROR(StatusOf(
      "regMr", plugin_.Register(comm_, bytes.data(), bytes.size(), nccl::kHostMemory, &memory)));
  memory_ = memory;
  return absl::OkStatus();
}

absl::StatusOr<bool> Pipe::TryPost(std::span<std::byte> bytes) {
  void*& request = requests_[posted_ % kDepth];
  void* memory = memory_.value_or(nullptr);
  WEFT_RETURN_IF_ERROR(
      end_ == End::kSending
          ? StatusOf("isend", plugin_.Send(comm_, bytes.data(), bytes.size(), memory, &request))
          : StatusOf("irecv",
                     plugin_.Receive(comm_, bytes.data(), bytes.size(), memory, &request)));
  if (request == nullptr) return false;
  ++posted_;
  return true;
}

absl::StatusOr<std::optional<size_t>> Pipe::TestOldest() {
  int done = 0;
  int size = 0;
  WEFT_RETURN_IF_ERROR(
      StatusOf("test", plugin_.Test(requests_[completed_ % kDepth], &done, &size)));
  if (done == 0) return std::nullopt;
  ++completed_;
  return static_cast<size_t>(size);
}

absl::Status Pipe::Post(std::span<std::byte> bytes) {
  for (bool posted = false; !posted;) {
    WEFT_ASSIGN_OR_RETURN(posted, TryPost(bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Pipe::AwaitOldest() {
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<size_t> size, TestOldest());
    if (size) return *size;
  }
}

absl::Status Pipe::Deregister() {
  const std::optional<void*> memory = std::exchange(memory_, std::nullopt);
  return memory ? StatusOf("deregMr", plugin_.Deregister(comm_, *memory)) : absl::OkStatus();
}

}  // namespace weft::driver
