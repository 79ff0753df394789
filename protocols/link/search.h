#pragma once

#include <array>
#include <vector>

#include "core/clock.h"
#include "protocols/link/pairing.h"
#include "protocols/link/wire.h"

namespace weft::link {

// Finds out which pairs of rails reach one peer. It tries the preferred pairs first, and the others
// only for a rail that stays without an answer. Does no I/O, and is not thread-safe.
class Search {
 public:
  // A live peer's keeper answers within 100 ms.
  static constexpr Duration kPatienceWithPreferred = std::chrono::milliseconds(500);
  static constexpr Duration kPatienceInAll = std::chrono::seconds(5);

  // Starts, or goes on with more of the peer's rails. What has been learnt stays.
  void Aim(std::vector<RailPair> ranked, size_t pairs_wanted, Instant now);

  void OnAnswer(RailPair pair);
  void OnFailure(RailPair pair);

  // The pairs to try now, each given once.
  std::vector<RailPair> TakeCalls(Instant now);
  // The best of the pairs that have answered.
  std::vector<RailPair> Found() const;
  size_t pairs_wanted() const { return preferred_.size(); }
  // Whether waiting can bring nothing better. Until one pair answers it has no deadline of its own.
  bool Over(Instant now) const;
  // When TakeCalls or Over may next change without any news.
  Instant NextDeadline() const;

 private:
  enum class Call : uint8_t { kUntried, kAwaited, kAnswered, kFailed };

  Call& CallOf(RailPair pair) { return calls_[pair.local][pair.remote]; }
  Call CallOf(RailPair pair) const { return calls_[pair.local][pair.remote]; }
  size_t Count(const std::vector<RailPair>& pairs, Call call) const;
  bool WorthTrying(RailPair pair) const;

  std::array<std::array<Call, kMostRails>, kMostRails> calls_{};
  std::vector<RailPair> ranked_;
  std::vector<RailPair> preferred_;
  Instant since_;
  bool widened_ = false;
};

}  // namespace weft::link
