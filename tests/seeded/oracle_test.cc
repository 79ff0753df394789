// The seeded jobs must reject an error that no fault of their plan explains.

#include <gtest/gtest-spi.h>

#include <thread>

#include "tests/seeded/excuses.h"
#include "tests/seeded/job.h"
#include "tests/seeded/onesided_job.h"
#include "tests/seeded/seeds.h"
#include "tests/support/test_rank.h"

namespace weft::seeded {
namespace {

using sim::Hit;
using sim::PathState;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Instant kStart;
constexpr Instant kLater = kStart + std::chrono::hours(1);

// Connection 0 goes from rank 0 to 1, and connection 1 from rank 2 to 3. Rank i has NIC i.
Plan TwoConnections() {
  constexpr size_t kSize = 20'000;
  Plan plan{
      .settings = {{"WEFT_PROTOCOL", "rdma"}, {"WEFT_STANDBY", "0"}, {"WEFT_PEER_TIMEOUT", "3s"}},
      .rdma = true,
      .rates = std::vector<uint64_t>(kNics),
      .mishaps = {.carries_on = true}};
  for (int nic = 0; nic < 4; ++nic) plan.ranks.push_back({.nics = {nic}});
  sim::Dice dice(1);
  for (const size_t from : {0U, 2U}) {
    Flow flow{from, from + 1, {8, 1.0, false}, {8, 1.0, false}, 1};
    flow.messages.assign(16, {.size = kSize, .room = kSize, .content = 7});
    flow.groups.assign(16, 1);
    flow.sent_from = flow.received_into = Layout::Draw(dice, flow, 0);
    plan.flows.push_back(flow);
  }
  return plan;
}

Outage CutOf(Path path) { return {.paths = {path}, .state = PathState::kBroken, .harmful = true}; }

Hit HitOn(int rank, Hit::Cause cause, Hit::Kind kind = Hit::Kind::kWrite) {
  return {cause, kind, rank, rank + 1, rank, rank + 1};
}

TEST(Excuses, AnOutageCoversOnlyAConnectionThatItHasHitForLongEnough) {
  Plan plan = TwoConnections();
  plan.mishaps.outages = {CutOf({0, 1})};
  Excuses excuses(plan);
  excuses.OnOutage(plan.mishaps.outages[0]);
  EXPECT_FALSE(excuses.ForLosingPeer(0, kLater));
  excuses.OnHit(HitOn(0, Hit::Cause::kBrokenPath), kStart);
  excuses.OnHit(HitOn(2, Hit::Cause::kBrokenPath), kStart);
  EXPECT_FALSE(excuses.ForLosingPeer(0, kStart + std::chrono::seconds(1)));
  EXPECT_TRUE(excuses.ForLosingPeer(0, kLater));
  EXPECT_FALSE(excuses.ForLosingPeer(1, kLater));
  EXPECT_FALSE(excuses.ForDelay(1));
  EXPECT_FALSE(excuses.ForFlush(0, kLater));
}

TEST(Excuses, AnOutageThatIsBriefOrLeavesARailCoversNothing) {
  for (const bool has_standby : {false, true}) {
    Plan plan = TwoConnections();
    plan.standby = has_standby;
    plan.mishaps.outages = {CutOf({0, 1})};
    plan.mishaps.outages[0].harmful = has_standby;
    Excuses excuses(plan);
    excuses.OnOutage(plan.mishaps.outages[0]);
    excuses.OnHit(HitOn(0, Hit::Cause::kBrokenPath), kStart);
    EXPECT_FALSE(excuses.ForLosingPeer(0, kLater));
  }
}

TEST(Excuses, FrequentFailuresCoverOnlyTheRanksThatTheyHaveHitRepeatedly) {
  Plan plan = TwoConnections();
  plan.mishaps.failure = 0.2;
  Excuses excuses(plan);
  for (int hits = 0; hits < 3; ++hits) {
    EXPECT_FALSE(excuses.ForRunningOutOfAttempts(0, kLater));
    excuses.OnHit(HitOn(0, Hit::Cause::kChance), kStart);
  }
  EXPECT_TRUE(excuses.ForRunningOutOfAttempts(0, kLater));
  EXPECT_FALSE(excuses.ForRunningOutOfAttempts(0, kStart + std::chrono::seconds(2)));
  EXPECT_FALSE(excuses.ForRunningOutOfAttempts(1, kLater));
  EXPECT_FALSE(excuses.ForLosingPeer(0, kLater));
}

TEST(Excuses, AFailedMessageOrADeadRankCoversOnlyItsOwnConnections) {
  Plan plan = TwoConnections();
  plan.mishaps.failure = 0.03;
  Excuses excuses(plan);
  excuses.OnHit(HitOn(0, Hit::Cause::kChance, Hit::Kind::kTaggedSend), kStart);
  EXPECT_TRUE(excuses.ForLosingPeer(0, kStart));
  EXPECT_FALSE(excuses.ForLosingPeer(1, kStart));
  Excuses others(plan);
  others.OnRankGone(3, "is killed");
  EXPECT_FALSE(others.ForLosingPeer(0, kStart));
  EXPECT_TRUE(others.ForLosingPeer(1, kStart));
}

enum class Layer { kNccl, kOneSided };

// Runs the plan while another thread injects an unplanned fault. Returns the job's test failures.
std::vector<std::string> Objections(Layer layer, const Plan& plan, std::function<void()> fault) {
  testing::TestPartResultArray results;
  sim::RunSeed(1, kOptions, [&] {
    const testing::ScopedFakeTestPartResultReporter reporter(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS, &results);
    std::thread beside(fault);
    sim::Dice dice(1);
    layer == Layer::kNccl ? void(RunJob(plan, dice)) : void(RunOneSidedJob(plan, dice));
    beside.join();
  });
  std::vector<std::string> objections;
  objections.reserve(static_cast<size_t>(results.size()));
  for (int i = 0; i < results.size(); ++i) {
    objections.emplace_back(results.GetTestPartResult(i).message());
  }
  return objections;
}

std::function<void()> Cut(int nic, PathState state) {
  return [=] { sim::Simulator().SetPath(nic, nic + 1, state); };
}

auto ErrorOn(int connection) {
  return Contains(HasSubstr(absl::StrCat("an error without a cause on connection ", connection)));
}

class Oracle : public testing::TestWithParam<Layer> {};

TEST_P(Oracle, AcceptsTheErrorsOfAPlannedOutage) {
  Plan plan = TwoConnections();
  plan.mishaps.outages = {CutOf({2, 3})};
  EXPECT_THAT(Objections(GetParam(), plan, [] {}), IsEmpty());
}

TEST_P(Oracle, RejectsAnErrorBesideAnotherConnectionsOutage) {
  Plan plan = TwoConnections();
  plan.mishaps.outages = {CutOf({2, 3})};
  const auto objections = Objections(GetParam(), plan, Cut(0, PathState::kBroken));
  EXPECT_THAT(objections, ErrorOn(0));
  EXPECT_THAT(objections, Not(ErrorOn(1)));
}

TEST_P(Oracle, RejectsAnErrorBesideAnotherConnectionsDeadRank) {
  Plan plan = TwoConnections();
  plan.mishaps.halt = {.at_step = 0, .rank = 3, .kind = Halt::Kind::kKilled};
  const auto objections = Objections(GetParam(), plan, Cut(0, PathState::kSilent));
  EXPECT_THAT(objections, ErrorOn(0));
  EXPECT_THAT(objections, Not(ErrorOn(1)));
}

// Weft's message for this error is the same as for one that frequent random failures cause.
TEST_P(Oracle, RejectsWritesThatFailForAnotherReasonThanThePlans) {
  Plan plan = TwoConnections();
  plan.mishaps.failure = 0.2;
  plan.mishaps.failures_from_step = SIZE_MAX;
  EXPECT_THAT(Objections(GetParam(), plan, Cut(0, PathState::kBrokenForWrites)), ErrorOn(0));
}

INSTANTIATE_TEST_SUITE_P(Layers, Oracle, testing::Values(Layer::kNccl, Layer::kOneSided));

TEST(OracleOfMessages, RejectsDamageThatThePlanDoesNotHold) {
  const auto damage = [] { sim::Simulator().Corrupt({0, sim::Corruption::Of::kWrite, 100}); };
  EXPECT_THAT(Objections(Layer::kNccl, TwoConnections(), damage),
              Contains(HasSubstr("is done, but wrong")));
}

}  // namespace
}  // namespace weft::seeded
