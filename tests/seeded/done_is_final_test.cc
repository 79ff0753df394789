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
  uint64_t received_after_finalize = 0;
  const uint64_t seeds = EnvNumber("SEEDED_DELAYS", test::kSanitized ? 4 : 30);
  sim::ForEachSeed(seeds, kOptions, [&](uint64_t seed) {
    sim::Rng rng = RngFor(~seed);
    const JobStats stats = RunJob(Plan::GenerateWithLongDelay(rng, CurrentProviderCaps()), rng);
    EXPECT_EQ(stats.result, JobResult::kFinished);
    ++jobs;
    messages += stats.messages_received;
    received_after_finalize += stats.received_after_sender_finalized;
  });
  std::cout << messages << " messages were checked, " << received_after_finalize
            << " of them after their sender had finalized.\n";
  EXPECT_GE(messages, MinCount(500, jobs));
  EXPECT_GE(received_after_finalize, MinCount(100, jobs));
}

}  // namespace
}  // namespace weft::seeded
