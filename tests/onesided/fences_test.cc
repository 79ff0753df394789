// What an endpoint reset does to the puts that are in flight around it.

#include <rdma/fi_errno.h>

#include <list>

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

class Fences : public Pair {
 protected:
  Fences() : Pair({}, Simulated() ? std::vector{0, 1} : std::vector{0}) {}
};

// On verbs a write completes locally before it lands. If it were then moved to another rail, or
// confirmed over another endpoint, it could land after its put has completed, or not at all.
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

// A put whose write has completed locally, and whose confirming read the provider refuses to post.
class Unconfirmed : public Pair {
 protected:
  void SetUp() override {
    if (!test::IsSetTo("SIM_PERSONALITY", "verbs")) GTEST_SKIP() << "no write ends early here";
    ExpectUsable();
    Fill(here.bytes(), 1);
    opened_before_ = sim::Simulator().CountersOf(0).endpoints_opened;
  }

  void Start(int answer_to_reads) {
    sim::Simulator().SetRefusals(0, {.read_posts = answer_to_reads});
    Must(alice->Put(to_bob, here.all(), there.at(), ending.callback()));
  }
  uint64_t fences() const {
    return sim::Simulator().CountersOf(0).endpoints_opened - opened_before_;
  }
  void ExpectToLandAfterAFence() {
    Until([&] { return fences() != 0; });
    EXPECT_FALSE(ending.came());
    sim::Simulator().SetRefusals(0, {});
    Until([&] { return ending.came(); });
    EXPECT_TRUE(ending.status.ok() && Holds(there.bytes(), 1)) << ending.status;
    site.TakeWarnings();
  }
  Remote StaleAt(Transport& owner) {
    Area& gone = Make(owner, kSize);
    Must(owner.Deregister(gone.region()));
    return gone.at();
  }

  static constexpr size_t kSize = 64;
  Area& here = Make(*alice, kSize);
  Area& there = Make(*bob, kSize);
  Ending& ending = Expect();

 private:
  uint64_t opened_before_ = 0;
};

TEST_F(Unconfirmed, IsRepeatedWithoutASecondFenceIfItsTargetHasNotWaited) {
  Must(alice->Put(to_bob, here.all(), StaleAt(*bob)));
  Start(-FI_EAGAIN);
  ExpectToLandAfterAFence();
  EXPECT_EQ(fences(), 1U);
}

TEST_F(Unconfirmed, IsRepeatedIfItsSourceFences) {
  const Remote stale = StaleAt(*alice);
  Start(-FI_EAGAIN);
  Until([&] { return Holds(there.bytes(), 1); });
  seeded::Poison(there.bytes(), {});
  Must(bob->Put(Add(*bob, alice->card()), Make(*bob, kSize).all(), stale));
  ExpectToLandAfterAFence();
}

TEST_F(Unconfirmed, IsRepeatedIfTheReadFailsToPost) {
  Start(-FI_EIO);
  ExpectToLandAfterAFence();
}

TEST_F(Unconfirmed, FailsOnAbort) {
  Start(-FI_EAGAIN);
  Until([&] { return Holds(there.bytes(), 1); });
  Idle(100);
  alice->Abort();
  EXPECT_FALSE(ending.Await(*alice).ok());
}

}  // namespace
}  // namespace weft::onesided
