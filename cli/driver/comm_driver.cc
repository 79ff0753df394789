#include "cli/driver/comm_driver.h"

#include <utility>

#include "core/status.h"

namespace weft::driver {

CommDriver::~CommDriver() {
  Deregister().IgnoreError();
  if (direction_ == Direction::kSending) {
    plugin_.CloseSend(comm_);
  } else {
    plugin_.CloseReceive(comm_);
  }
}

absl::Status CommDriver::Register(std::span<std::byte> bytes) {
  WEFT_RETURN_IF_ERROR(Deregister());
  void* mhandle = nullptr;
  WEFT_RETURN_IF_ERROR(StatusOf(
      "regMr", plugin_.Register(comm_, bytes.data(), bytes.size(), nccl::kPtrHost, &mhandle)));
  mhandle_ = mhandle;
  return absl::OkStatus();
}

absl::StatusOr<bool> CommDriver::TryPost(std::span<std::byte> bytes) {
  void*& request = requests_[posted_ % kDepth];
  void* mhandle = mhandle_.value_or(nullptr);
  WEFT_RETURN_IF_ERROR(
      direction_ == Direction::kSending
          ? StatusOf("isend", plugin_.Send(comm_, bytes.data(), bytes.size(), mhandle, &request))
          : StatusOf("irecv",
                     plugin_.Receive(comm_, bytes.data(), bytes.size(), mhandle, &request)));
  if (request == nullptr) return false;
  ++posted_;
  return true;
}

absl::StatusOr<std::optional<size_t>> CommDriver::TestOldest() {
  int done = 0;
  int size = 0;
  WEFT_RETURN_IF_ERROR(
      StatusOf("test", plugin_.Test(requests_[completed_ % kDepth], &done, &size)));
  if (done == 0) return std::nullopt;
  ++completed_;
  return static_cast<size_t>(size);
}

absl::Status CommDriver::Post(std::span<std::byte> bytes) {
  for (bool posted = false; !posted;) {
    WEFT_ASSIGN_OR_RETURN(posted, TryPost(bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> CommDriver::AwaitOldest() {
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<size_t> size, TestOldest());
    if (size) return *size;
  }
}

absl::Status CommDriver::Deregister() {
  const std::optional<void*> mhandle = std::exchange(mhandle_, std::nullopt);
  return mhandle ? StatusOf("deregMr", plugin_.Deregister(comm_, *mhandle)) : absl::OkStatus();
}

}  // namespace weft::driver
