// A completed send reaches a live peer, even if the sender closes and finalizes immediately.

#include <gtest/gtest.h>

#include <iostream>

#include "tests/seeded/job.h"
#include "tests/seeded/seeds.h"
#include "tests/support/test_rank.h"

namespace weft::seeded {
namespace {

TEST(DoneIsFinal, ThoughTheReceiverIsPausedOrThePathIsOutForLessThanTheTimeout) {
  uint64_t jobs = 0;
  uint64_t messages = 0;
  uint64_t outlasted = 0;
  const uint64_t seeds = NumberIn("SEEDED_DELAYS", test::kSanitized ? 4 : 30);
  sim::ForEachSeed(seeds, kOptions, [&](uint64_t seed) {
    sim::Dice dice = DiceFor(~seed);
    const Outcome outcome = RunJob(Plan::DrawWithLongDelay(dice, ThisProvider()), dice);
    EXPECT_EQ(outcome.ending, Ending::kFinished);
    ++jobs;
    messages += outcome.messages_received;
    outlasted += outcome.received_after_sender_left;
  });
  std::cout << messages << " messages were checked, " << outlasted
            << " of them after their sender had finalized.\n";
  EXPECT_GE(messages, Floor(500, jobs));
  EXPECT_GE(outlasted, Floor(100, jobs));
}

}  // namespace
}  // namespace weft::seeded
