#include "protocols/link/search.h"

#include <algorithm>
#include <utility>

namespace weft::link {

void Search::Aim(std::vector<RailPair> ranked, size_t pairs_wanted, Instant now) {
  ranked_ = std::move(ranked);
  preferred_ = ChoosePairs(ranked_, pairs_wanted);
  since_ = now;
  widened_ = false;
}

void Search::OnAnswer(RailPair pair) { CallOf(pair) = Call::kAnswered; }

void Search::OnFailure(RailPair pair) {
  if (CallOf(pair) != Call::kAnswered) CallOf(pair) = Call::kFailed;
}

std::vector<RailPair> Search::TakeCalls(Instant now) {
  widened_ |= now >= since_ + kPatienceWithPreferred || Count(preferred_, Call::kFailed) != 0;
  std::vector<RailPair> calls;
  for (const RailPair pair : widened_ ? ranked_ : preferred_) {
    if (CallOf(pair) != Call::kUntried || !WorthTrying(pair)) continue;
    CallOf(pair) = Call::kAwaited;
    calls.push_back(pair);
  }
  return calls;
}

std::vector<RailPair> Search::Found() const {
  std::vector<RailPair> answered = ranked_;
  std::erase_if(answered, [this](RailPair pair) { return CallOf(pair) != Call::kAnswered; });
  return ChoosePairs(answered, pairs_wanted());
}

bool Search::Over(Instant now) const {
  if (Count(preferred_, Call::kAnswered) == preferred_.size()) return true;
  if (!widened_) return false;
  return Count(ranked_, Call::kAwaited) == 0 ||
         (Count(ranked_, Call::kAnswered) != 0 && now >= since_ + kPatienceInAll);
}

Instant Search::NextDeadline() const {
  if (!widened_) return since_ + kPatienceWithPreferred;
  return Count(ranked_, Call::kAnswered) != 0 ? since_ + kPatienceInAll : Instant::max();
}

size_t Search::Count(const std::vector<RailPair>& pairs, Call call) const {
  return static_cast<size_t>(
      std::ranges::count(pairs, call, [this](RailPair pair) { return CallOf(pair); }));
}

// Not for a rail that has the partner it prefers.
bool Search::WorthTrying(RailPair pair) const {
  const auto preferred = std::ranges::find(preferred_, pair.local, &RailPair::local);
  return preferred == preferred_.end() || CallOf(*preferred) != Call::kAnswered;
}

}  // namespace weft::link
