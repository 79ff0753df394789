// What a fence does to the puts that are under way around it.

#include <list>

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

class Fences : public Pair {
 protected:
  Fences() : Pair({}, Simulated() ? std::vector{0, 1} : std::vector{0}) {}
};

// On verbs a write ends at its source early. Were it then moved to another rail, or confirmed over
// another endpoint, it could land after its put or not at all.
TEST_F(Fences, APutThatIsOverHasLandedAndLandsNoMore) {
  if (!test::IsSetTo("SIM_PERSONALITY", "verbs")) GTEST_SKIP() << "no write ends early here";
  constexpr size_t kPuts = 1500;
  constexpr size_t kSlot = 64;
  constexpr size_t kDepth = 4;
  constexpr size_t kPutsPerFence = 8;
  Area& here = Make(*alice, kSlot);
  Area& there = Make(*bob, kPuts * kSlot);
  Area& gone = Make(*bob, kSlot);
  Must(bob->Deregister(gone.region()));
  ExpectUsable();
  Fill(here.bytes(), 1);
  sim::Simulator().SetFaults({.delay = 0.4, .longest_delay_polls = 2000, .busy = 0.2});

  std::list<std::pair<size_t, const Ending*>> open;
  size_t started = 0;
  Until([&] {
    for (; started < kPuts && open.size() < kDepth; ++started) {
      if (started % kPutsPerFence == kDepth) Must(alice->Put(to_bob, here.all(), gone.at()));
      Ending& ending = Expect();
      Must(alice->Put(to_bob, here.all(), there.at(started * kSlot), ending.callback()));
      open.emplace_back(started, &ending);
    }
    open.remove_if([&](const auto& put) {
      const auto& [index, ending] = put;
      if (!ending->came()) return false;
      const std::span<std::byte> slot = there.bytes().subspan(index * kSlot, kSlot);
      EXPECT_TRUE(ending->status.ok() && Holds(slot, 1)) << index << ": " << ending->status;
      seeded::Poison(slot, {});
      return true;
    });
    return started == kPuts && open.empty();
  });

  EXPECT_THAT(alice->Flush(&to_bob).message(), HasSubstr("stale"));
  Idle(2000);
  EXPECT_TRUE(IsZero(there.bytes()));
  site.TakeWarnings();
}

}  // namespace
}  // namespace weft::onesided
