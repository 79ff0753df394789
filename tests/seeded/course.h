#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "tests/seeded/excuses.h"
#include "tests/seeded/plan.h"
#include "tests/seeded/weather.h"

namespace weft::seeded {

inline constexpr Duration kLongestAbort = std::chrono::seconds(5);

// The steps and the time of a job, and the faults that its plan ties to them.
class Course : Pinned {
 public:
  // Rounds without a step, after which time is let pass: polling through a stall only costs.
  static constexpr size_t kBusyRounds = 4;

  explicit Course(const Plan& plan) : plan_(plan) {}
  ~Course();

  // Gives the network the plan's faults and rates, and starts to note what they hit.
  void Prepare();
  Excuses& excuses() { return excuses_; }

  size_t steps() const { return steps_; }
  size_t idle_rounds() const { return idle_rounds_; }
  // As of the start of the round, or of the latest call that took a while.
  Instant now() const { return now_; }

  void ReadClock() { now_ = Clock::now(); }
  void BeginRound() { ++idle_rounds_; }
  void EndRound();
  // True if the plan aborts at this step.
  [[nodiscard]] bool CountStep();
  // Gives the time that `call` took, which is no part of a wait. Unless it aborts, it may wait
  // for sends that are done until their peer is lost.
  Duration Time(absl::FunctionRef<void()> call, bool aborts = false);
  // Gives the plan's halt once.
  std::optional<Halt> TakeDueHalt();

  // Ends the outages and the failures.
  void Heal();
  // Only a poll moves the network, and a quiet keeper polls every 100 ms.
  static void AwaitLateWrites();

  // Since the last step, or since `all_awake` if that is later.
  Duration Waited(Instant all_awake) const;
  // The wait after which the job is stuck.
  Duration Patience() const;

 private:
  const Plan& plan_;
  const Mishaps& mishaps_ = plan_.mishaps;
  Excuses excuses_{plan_};
  Weather weather_;
  std::optional<Halt> halt_to_come_ = mishaps_.halt;
  size_t steps_ = 0;
  size_t idle_rounds_ = 0;
  Instant now_;
  Instant active_at_;
};

}  // namespace weft::seeded
