#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "tests/sim/control.h"
#include "tests/sim/dice.h"

// What goes wrong in a job, and when. A step is a comm made, a request taken or a request done.

namespace weft::seeded {

struct Plan;

// Short, as the keeper wakes every millisecond of a wait.
inline constexpr Duration kPeerTimeout = std::chrono::seconds(3);

// Two NICs, the lower first.
using Path = std::pair<int, int>;

inline Path Between(int one, int other) { return std::minmax(one, other); }

struct Outage {
  size_t at_step;
  Duration delay;
  std::set<Path> paths;
  sim::PathState state;
  // Without one, it lasts until the job is over.
  std::optional<Duration> length;
  // It comes this many times, with gaps between.
  size_t spells = 1;
  Duration gap{};
  // Weft does not promise to ride it out, so it may cut two ranks off from each other.
  bool harmful = false;
};

// One rank stops making calls, and answering.
struct Halt {
  enum class Kind {
    // For `length`, which is harmless. The others are for good.
    kPaused,
    // Its NICs go on working.
    kFrozen,
    // Its endpoints are gone.
    kKilled,
    // An outage silences its NICs.
    kCutOff,
  };

  size_t at_step;
  size_t rank;
  Kind kind;
  Duration length;
};

struct Mishaps {
  // For a plan that is otherwise complete. It may move ranks to other NICs, and slow them down.
  static Mishaps Draw(sim::Dice& dice, Plan& plan);

  // The same, but always with an outage or a halt.
  static Mishaps DrawDisruption(sim::Dice& dice, Plan& plan);
  // One pause of a receiver, or one outage of all its NICs, for most of the plan's timeout.
  static Mishaps DrawLongDelay(sim::Dice& dice, const Plan& plan);

  bool FailsOften() const { return failure > 0.1; }
  // Paths whose writes fail are tried one after another, which can outlast the short timeout.
  bool FailsWritesOnManyPaths() const;
  // An abort is none.
  bool has_faults() const { return failure != 0 || !outages.empty() || halt || corruption; }
  std::string Describe() const;

  std::optional<size_t> abort_at_step;
  // The chance that an operation fails.
  double failure = 0;
  size_t failures_from_step = 0;
  std::vector<Outage> outages;
  std::optional<Halt> halt;
  // From the start, and only with checksums.
  std::optional<sim::Corruption> corruption;

  // After an error only that comm is closed, so that every other request must end by itself.
  // Otherwise all ranks abort, as under NCCL.
  bool carries_on = false;
  // Ranks that do not leave early keep their endpoints until all has healed, for late writes to
  // find.
  bool heals_before_finalize = false;
};

}  // namespace weft::seeded
