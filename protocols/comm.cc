#include "protocols/comm.h"

#include "core/status.h"

namespace weft {

absl::StatusCode Comm::Report(const absl::Status& failure) {
  if (failure == last_reported_) return failure.code();
  last_reported_ = failure;
  facilities_.log.Failure(
      Annotate(absl::StrCat(direction_ == Direction::kSend ? "send to " : "receive from ",
                            peer_->name, " over ", facilities_.endpoint.device().name),
               failure));
  return failure.code();
}

}  // namespace weft
