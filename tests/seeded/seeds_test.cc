// Runs randomly generated jobs on the built plugin and on the one-sided layer.

#include "tests/seeded/seeds.h"

#include <algorithm>
#include <iostream>
#include <map>

#include "tests/seeded/job.h"
#include "tests/seeded/onesided_job.h"
#include "tests/support/test_rank.h"

namespace weft::seeded {
namespace {

Tally RunOneSidedJobOf(uint64_t seed) {
  sim::Dice dice = DiceFor(seed);
  // A provider without tags always gets a plan for the rdma protocol.
  const Plan plan = Plan::Draw(dice, {.has_tags = false});
  return RunOneSidedJob(plan, dice);
}

Outcome RunJobOf(uint64_t seed) {
  sim::Dice dice = DiceFor(seed);
  return RunJob(Plan::Draw(dice, ThisProvider()), dice);
}

// Must be the first test, so that it compares a process's first run with a later one.
TEST(Seeded, ASeedRepeatsItsJobExactlyHoweverThatEnds) {
  const uint64_t seeds = NumberIn("SEEDED_REPLAYS", test::kSanitized ? 8 : 45);
  std::vector<std::pair<uint64_t, Outcome>> first_runs;
  const auto run = [](uint64_t seed) {
    Outcome outcome;
    const uint64_t trace = sim::RunSeed(seed, kOptions, [&] { outcome = RunJobOf(seed); });
    return std::pair(trace, outcome);
  };
  for (uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) first_runs.push_back(run(seed));
  // In reverse order, so that each run finds the heap in a different state.
  for (uint64_t seed = seeds; seed != 0 && !HasFailure(); --seed) {
    EXPECT_TRUE(run(seed) == first_runs[seed - 1]) << "seed " << seed;
  }
  const auto saw_error = [](const auto& first) { return first.second.ending == Ending::kError; };
  EXPECT_TRUE(test::kSanitized || std::ranges::any_of(first_runs, saw_error));
}

TEST(Seeded, EveryMessageThatIsDoneIsRightAndEveryJobEnds) {
  std::map<Ending, uint64_t> endings;
  uint64_t jobs = 0;
  uint64_t messages = 0;
  uint64_t flushes = 0;
  Duration longest_wait{};
  Duration longest_teardown{};
  const uint64_t seeds = NumberIn("SEEDED_JOBS", test::kSanitized ? 22 : 140);
  sim::ForEachSeed(seeds, kOptions, [&](uint64_t seed) {
    const Outcome outcome = RunJobOf(seed);
    ++jobs;
    ++endings[outcome.ending];
    messages += outcome.messages_received;
    flushes += outcome.flushes;
    longest_wait = std::max(longest_wait, outcome.longest_wait);
    longest_teardown = std::max(longest_teardown, outcome.longest_teardown);
  });
  std::cout << endings[Ending::kFinished] << " jobs finished, " << endings[Ending::kAborted]
            << " were aborted and " << endings[Ending::kError] << " saw an error. " << messages
            << " messages were checked, with " << flushes
            << " flushes. In virtual time, the longest wait took "
            << longest_wait / std::chrono::milliseconds(1) << " ms and the longest teardown "
            << longest_teardown / std::chrono::milliseconds(1) << " ms.\n";
  EXPECT_GE(endings[Ending::kFinished], Floor(60, jobs));
  EXPECT_GE(endings[Ending::kAborted], Floor(10, jobs));
  EXPECT_GE(endings[Ending::kError], Floor(2, jobs));
  EXPECT_GE(messages, Floor(4000, jobs));
  EXPECT_GE(flushes, Floor(300, jobs));
}

TEST(Seeded, EndpointsCloseSafelyAndPromptlyUnderLargeMessages) {
  uint64_t jobs = 0;
  uint64_t cut_short = 0;
  uint64_t messages = 0;
  sim::ForEachSeed(
      NumberIn("SEEDED_STREAMS", test::kSanitized ? 4 : 40), kOptions, [&](uint64_t seed) {
        sim::Dice dice = DiceFor(sim::Scramble(seed));
        const Outcome outcome = RunJob(Plan::DrawWithStreams(dice, ThisProvider()), dice);
        ++jobs;
        cut_short += outcome.ending != Ending::kFinished ? 1 : 0;
        messages += outcome.messages_received;
      });
  std::cout << cut_short << " of " << jobs << " jobs were cut short, and " << messages
            << " messages were checked.\n";
  EXPECT_GE(cut_short, Floor(25, jobs));
  EXPECT_GE(jobs - cut_short, Floor(25, jobs));
  EXPECT_GE(messages, Floor(2000, jobs));
}

TEST(OneSided, ASeedRepeatsItsJobExactly) {
  const uint64_t seeds = NumberIn("SEEDED_REPLAYS", test::kSanitized ? 3 : 10);
  const auto run = [](uint64_t seed) {
    Tally tally;
    const uint64_t trace = sim::RunSeed(seed, kOptions, [&] { tally = RunOneSidedJobOf(seed); });
    return std::pair(trace, tally);
  };
  std::vector<std::pair<uint64_t, Tally>> first_runs;
  for (uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) first_runs.push_back(run(seed));
  for (uint64_t seed = seeds; seed != 0 && !HasFailure(); --seed) {
    EXPECT_TRUE(run(seed) == first_runs[seed - 1]) << "seed " << seed;
  }
}

TEST(OneSided, EveryOperationEndsOnceAndWhatSucceedsIsExact) {
  Tally all;
  uint64_t jobs = 0;
  const uint64_t seeds = NumberIn("SEEDED_JOBS", test::kSanitized ? 12 : 80);
  sim::ForEachSeed(seeds, kOptions, [&](uint64_t seed) {
    const Tally tally = RunOneSidedJobOf(seed);
    ++jobs;
    all.successes += tally.successes;
    all.failures += tally.failures;
    all.longest_wait = std::max(all.longest_wait, tally.longest_wait);
  });
  std::cout << all.successes << " operations succeeded and " << all.failures
            << " failed with cause. In virtual time, the longest wait took "
            << all.longest_wait / std::chrono::milliseconds(1) << " ms.\n";
  EXPECT_GE(all.successes, Floor(4000, jobs));
  EXPECT_GE(all.failures, Floor(100, jobs));
}

}  // namespace
}  // namespace weft::seeded
