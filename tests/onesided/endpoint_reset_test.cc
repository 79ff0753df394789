// What an endpoint reset does to the puts that are in flight around it.

#include <rdma/fi_errno.h>

#include <list>

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

class EndpointResets : public TransportPair {
 protected:
  EndpointResets() : TransportPair({}, IsSimulated() ? std::vector{0, 1} : std::vector{0}) {}
};

// On verbs a write completes locally before it lands. If it were then moved to another rail, or
// confirmed over another endpoint, it could land after its put has completed, or not at all.
TEST_F(EndpointResets, ACompletedPutHasLandedAndNeverLandsAgain) {
  if (!test::EnvEquals("SIM_PERSONALITY", "verbs")) GTEST_SKIP() << "no write ends early here";
  constexpr size_t kPuts = 1500;
  constexpr size_t kSlot = 64;
  constexpr size_t kDepth = 4;
  constexpr size_t kPutsPerReset = 8;
  TestRegion& here = MakeRegion(*alice, kSlot);
  TestRegion& there = MakeRegion(*bob, kPuts * kSlot);
  TestRegion& gone = MakeRegion(*bob, kSlot);
  Must(bob->Deregister(gone.region()));
  ExpectUsable();
  FillPattern(here.bytes(), 1);
  sim::Simulator().SetFaults({.delay = 0.4, .max_delay_polls = 2000, .busy = 0.2});

  std::list<std::pair<size_t, const CompletionRecord*>> open;
  size_t started = 0;
  ProgressUntil([&] {
    for (; started < kPuts && open.size() < kDepth; ++started) {
      if (started % kPutsPerReset == kDepth) Must(alice->Put(to_bob, here.all(), gone.at()));
      CompletionRecord& completion = NewCompletion();
      Must(alice->Put(to_bob, here.all(), there.at(started * kSlot), completion.callback()));
      open.emplace_back(started, &completion);
    }
    open.remove_if([&](const auto& put) {
      const auto& [index, completion] = put;
      if (!completion->completed()) return false;
      const std::span<std::byte> slot = there.bytes().subspan(index * kSlot, kSlot);
      EXPECT_TRUE(completion->status.ok() && MatchesPattern(slot, 1))
          << index << ": " << completion->status;
      seeded::Poison(slot, {});
      return true;
    });
    return started == kPuts && open.empty();
  });

  EXPECT_THAT(alice->Flush(&to_bob).message(), HasSubstr("stale"));
  ProgressRounds(2000);
  EXPECT_TRUE(IsZero(there.bytes()));
  runtime.TakeWarnings();
}

// A put whose write has completed locally, and whose confirming read the provider refuses to post.
class UnconfirmedPut : public TransportPair {
 protected:
  void SetUp() override {
    if (!test::EnvEquals("SIM_PERSONALITY", "verbs")) GTEST_SKIP() << "no write ends early here";
    ExpectUsable();
    FillPattern(here.bytes(), 1);
    opened_before_ = sim::Simulator().CountersOf(0).endpoints_opened;
  }

  void Start(int answer_to_reads) {
    sim::Simulator().SetInjectedErrors(0, {.read_post_error = answer_to_reads});
    Must(alice->Put(to_bob, here.all(), there.at(), completion.callback()));
  }
  uint64_t resets() const {
    return sim::Simulator().CountersOf(0).endpoints_opened - opened_before_;
  }
  void ExpectToLandAfterAReset() {
    ProgressUntil([&] { return resets() != 0; });
    EXPECT_FALSE(completion.completed());
    sim::Simulator().SetInjectedErrors(0, {});
    ProgressUntil([&] { return completion.completed(); });
    EXPECT_TRUE(completion.status.ok() && MatchesPattern(there.bytes(), 1)) << completion.status;
    runtime.TakeWarnings();
  }
  Remote StaleAt(Transport& owner) {
    TestRegion& gone = MakeRegion(owner, kSize);
    Must(owner.Deregister(gone.region()));
    return gone.at();
  }

  static constexpr size_t kSize = 64;
  TestRegion& here = MakeRegion(*alice, kSize);
  TestRegion& there = MakeRegion(*bob, kSize);
  CompletionRecord& completion = NewCompletion();

 private:
  uint64_t opened_before_ = 0;
};

TEST_F(UnconfirmedPut, IsRepeatedWithoutASecondResetIfItsTargetHasNotWaited) {
  Must(alice->Put(to_bob, here.all(), StaleAt(*bob)));
  Start(-FI_EAGAIN);
  ExpectToLandAfterAReset();
  EXPECT_EQ(resets(), 1U);
}

TEST_F(UnconfirmedPut, IsRepeatedIfItsSourceResetsItsEndpoint) {
  const Remote stale = StaleAt(*alice);
  Start(-FI_EAGAIN);
  ProgressUntil([&] { return MatchesPattern(there.bytes(), 1); });
  seeded::Poison(there.bytes(), {});
  Must(bob->Put(AddPeer(*bob, alice->worker_address()), MakeRegion(*bob, kSize).all(), stale));
  ExpectToLandAfterAReset();
}

TEST_F(UnconfirmedPut, IsRepeatedIfTheReadFailsToPost) {
  Start(-FI_EIO);
  ExpectToLandAfterAReset();
}

TEST_F(UnconfirmedPut, FailsOnAbort) {
  Start(-FI_EAGAIN);
  ProgressUntil([&] { return MatchesPattern(there.bytes(), 1); });
  ProgressRounds(100);
  alice->Abort();
  EXPECT_FALSE(completion.Await(*alice).ok());
}

}  // namespace
}  // namespace weft::onesided
