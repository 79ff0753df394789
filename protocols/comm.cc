#include "protocols/comm.h"

#include "core/status.h"

namespace weft {

Blame Comm::Send(std::byte*, size_t, Registration*, void*& ticket) noexcept {
  return RefuseDirection(ticket);
}

Blame Comm::Receive(std::byte*, size_t, Registration*, void*& ticket) noexcept {
  return RefuseDirection(ticket);
}

Blame Comm::RefuseDirection(void*& ticket) noexcept try {
  ticket = nullptr;
  facilities_.log.Warn("a message was posted to a comm that goes the other way");
  return Blame::kArgument;
} catch (const std::exception& error) {
  return Survive(error);
}

Blame Comm::Report(const absl::Status& failure) {
  if (failure == last_reported_) return BlameFor(failure);
  last_reported_ = failure;
  facilities_.log.Failure(
      Annotate(absl::StrCat(direction_ == Direction::kSend ? "send to " : "receive from ",
                            peer_->name, " over ", facilities_.endpoint.device().name),
               failure));
  return BlameFor(failure);
}

}  // namespace weft
