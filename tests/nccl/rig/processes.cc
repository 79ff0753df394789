#include "tests/nccl/rig/processes.h"

#include <algorithm>

#include "core/status.h"

namespace weft::nccl_rig {

absl::Status AwaitAll(std::span<driver::ChildProcess> ranks) {
  const auto running = [](const driver::ChildProcess& rank) { return rank.pid() != 0; };
  absl::Status first_failure;
  Instant deadline = Instant::max();
  while (std::ranges::any_of(ranks, running) && Clock::now() < deadline) {
    for (size_t index = 0; index < ranks.size(); ++index) {
      if (!running(ranks[index])) continue;
      const absl::Status ended = ranks[index].Await(std::chrono::milliseconds(10));
      if (ended.ok() || running(ranks[index]) || !first_failure.ok()) continue;
      first_failure = Annotate(absl::StrCat("rank ", index), ended);
      deadline = Clock::now() + driver::ChildProcess::kExitGracePeriod;
    }
  }
  return first_failure;
}

}  // namespace weft::nccl_rig
