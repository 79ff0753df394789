#include "tests/nccl/rig/rendezvous.h"

#include <array>
#include <atomic>
#include <thread>

#include "core/clock.h"
#include "core/status.h"

namespace weft::nccl_rig {

struct Rendezvous::Shared {
  ncclUniqueId id;
  std::array<std::atomic<int>, kMaxRanks> barriers_reached;
};

absl::StatusOr<Rendezvous> Rendezvous::Create() {
  WEFT_ASSIGN_OR_RETURN(MappedPages pages,
                        MappedPages::Map(sizeof(Shared), MappedPages::Sharing::kShared));
  std::construct_at(reinterpret_cast<Shared*>(pages.bytes().data()));
  return Rendezvous(std::move(pages));
}

absl::Status Rendezvous::Barrier(int rank, std::span<const int> ranks) {
  auto& reached = shared().barriers_reached;
  const int barrier = ++reached.at(static_cast<size_t>(rank));
  const Instant deadline = Clock::now() + kHangTimeout;
  for (const int other : ranks) {
    while (reached.at(static_cast<size_t>(other)) < barrier) {
      if (Clock::now() > deadline) {
        return absl::DeadlineExceededError(absl::StrCat("rank ", other, " missed a barrier"));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  return absl::OkStatus();
}

ncclUniqueId& Rendezvous::id() { return shared().id; }

Rendezvous::Shared& Rendezvous::shared() {
  return *reinterpret_cast<Shared*>(pages_.bytes().data());
}

}  // namespace weft::nccl_rig
