#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/rdma/simulated.h"
#include "tests/sim/freeze.h"

// Injects faults into a rank, and waits in virtual time for their effects.

namespace weft::test {

using sim::PathState;
using sim::Simulator;
using std::chrono::milliseconds;
using std::chrono::seconds;

inline constexpr int kNics = 8;

// A rank on the given NICs. A single NIC has the next one as its standby, so tests use even NICs.
struct Host : TestRank {
  Host(std::initializer_list<int> nics) { UseDevices(nics); }
};

inline void SetNic(int nic, PathState state) {
  for (int other = 0; other < kNics; ++other) Simulator().SetPath(nic, other, state);
}

inline std::string NameOfNic(int nic) { return Host({nic}).Properties().name; }

// Every rank is in this process.
inline std::string NameOfPeer() { return absl::StrCat("(process ", getpid(), ")"); }

inline double InSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Returns the seconds until the condition holds. Unlike Eventually, it sleeps between tries.
inline double SecondsUntil(absl::FunctionRef<bool()> condition,
                           std::source_location where = std::source_location::current()) {
  const Instant start = Clock::now();
  while (!condition()) {
    const Duration waited = Clock::now() - start;
    if (waited > kHangTimeout) Must(absl::DeadlineExceededError("it never happened"), where);
    std::this_thread::sleep_for(std::min<Duration>(waited / 4, milliseconds(10)));
  }
  return InSeconds(Clock::now() - start);
}

inline Result AwaitResult(TestComm& end, void* request,
                          std::source_location where = std::source_location::current()) {
  std::optional<RequestResult> finished;
  SecondsUntil([&] { return (finished = end.Test(request)).has_value(); }, where);
  return Must(finished).result;
}

enum class RankFault { kNone, kFrozen, kKilled, kCutOff };

// Injects a fault into a rank with one NIC, which no other rank may share. The destructor ends
// every fault except kKilled.
class ScopedRankFault : NonMovable {
 public:
  ScopedRankFault(TestRank& rank, RankFault fault) : nic_(rank.device()), fault_(fault) {
    if (fault == RankFault::kFrozen) freeze_.emplace(rank);
    for (const int nic : {nic_, nic_ + 1}) {
      if (fault == RankFault::kKilled) Simulator().Kill(nic);
      if (fault == RankFault::kCutOff) SetNic(nic, PathState::kSilent);
    }
  }
  ~ScopedRankFault() {
    if (fault_ != RankFault::kCutOff) return;
    for (const int nic : {nic_, nic_ + 1}) SetNic(nic, PathState::kOpen);
  }

 private:
  const int nic_;
  const RankFault fault_;
  std::optional<sim::Freeze> freeze_;
};

}  // namespace weft::test
