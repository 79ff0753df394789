#include "tests/seeded/course.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "gtest/gtest.h"

namespace weft::seeded {

Course::~Course() { sim::Simulator().ObserveHits(nullptr); }

void Course::Prepare() {
  // Uses the cached time: reading the clock would switch threads under the simulator's lock.
  sim::Simulator().ObserveHits([this](const sim::Hit& hit) { excuses_.OnHit(hit, now_); });
  sim::Simulator().SetFaults(plan_.faults);
  for (int nic = 0; nic < kNics; ++nic) {
    sim::Simulator().SetRate(nic, plan_.rates[static_cast<size_t>(nic)]);
  }
}

void Course::EndRound() {
  constexpr Duration kLongestSleep = std::chrono::milliseconds(50);
  if (idle_rounds_ > kBusyRounds) {
    std::this_thread::sleep_for(std::min((now_ - active_at_) / 4, kLongestSleep));
  }
  ReadClock();
}

bool Course::CountStep() {
  idle_rounds_ = 0;
  active_at_ = now_;
  const size_t step = steps_++;
  if (mishaps_.failure != 0 && step == mishaps_.failures_from_step) {
    sim::Faults faults = plan_.faults;
    faults.failure = mishaps_.failure;
    sim::Simulator().SetFaults(faults);
  }
  for (const Outage& outage : mishaps_.outages) {
    if (step != outage.at_step) continue;
    weather_.Begin(outage);
    excuses_.OnOutage(outage);
  }
  return step == mishaps_.abort_at_step;
}

Duration Course::Time(absl::FunctionRef<void()> call, bool aborts) {
  const Instant start = Clock::now();
  call();
  active_at_ = now_ = Clock::now();
  EXPECT_LT(now_ - start, aborts ? kLongestAbort : Patience());
  return now_ - start;
}

std::optional<Halt> Course::TakeDueHalt() {
  if (!halt_to_come_ || steps_ <= halt_to_come_->at_step) return std::nullopt;
  return std::exchange(halt_to_come_, std::nullopt);
}

void Course::Heal() {
  weather_.Clear();
  sim::Simulator().SetFaults(plan_.faults);
}

void Course::AwaitLateWrites() { std::this_thread::sleep_for(std::chrono::milliseconds(250)); }

Duration Course::Waited(Instant all_awake) const { return now_ - std::max(active_at_, all_awake); }

Duration Course::Patience() const {
  // A request may wait for a peer that must first time out on another peer.
  Duration patience = 3 * plan_.peer_timeout;
  // The peer answers between an outage's repeats, which restarts its timeout.
  for (const Outage& outage : mishaps_.outages) {
    patience += (outage.spells - 1) * (outage.length.value_or(Duration()) + outage.gap);
  }
  return patience;
}

}  // namespace weft::seeded
