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

absl::Status CommDriver::Post(std::span<std::byte> bytes) {
  const auto post = [&](uint64_t, void** request) { return PostBuffer(bytes, request); };
  for (bool posted = false; !posted;) {
    WEFT_ASSIGN_OR_RETURN(posted, loop_.TryPost(post));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> CommDriver::AwaitOldest() {
  size_t size = 0;
  const auto keep_size = [&size](uint64_t, size_t reported) {
    size = reported;
    return absl::OkStatus();
  };
  const auto test = [&](uint64_t message, void* request) {
    return TestRequest(message, request, keep_size);
  };
  for (bool done = false; !done;) {
    WEFT_ASSIGN_OR_RETURN(done, loop_.TestOldest(test));
  }
  return size;
}

absl::Status CommDriver::Deregister() {
  const std::optional<void*> mhandle = std::exchange(mhandle_, std::nullopt);
  return mhandle ? StatusOf("deregMr", plugin_.Deregister(comm_, *mhandle)) : absl::OkStatus();
}

}  // namespace weft::driver
