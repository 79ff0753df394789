// The cases of `weft check`, held to Weft's own result codes and wording. Their ranks are threads
// where possible: that is quicker, and the simulated provider cannot connect processes.

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/check/trials.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using check::Case;
using check::Needs;

check::Subject Weft() {
  return {.path = kPluginPath,
          // A sanitizer's shadow would take several times as much memory again.
          .largest_message = kSanitized ? 32 * kMiB : 1024 * kMiB,
          .pedantic = true,
          .make_rank = [](int version) { return std::make_unique<TestRank>(version); }};
}

std::vector<const Case*> CasesThatNeed(Needs needs) {
  std::vector<const Case*> cases;
  for (const Case& known : check::AllCases()) {
    if (known.needs == needs) cases.push_back(&known);
  }
  return cases;
}

class SideThread final : public check::Side {
 public:
  SideThread(const check::Subject& subject, bool sends, driver::Line& line)
      : Side(subject, sends, line) {}

  // Returns the reason for skipping if the case does not apply, and otherwise an empty string.
  std::string Play(const Case& played) {
    try {
      played.body(*this);
    } catch (const Skipped& skipped) {
      return skipped.what();
    } catch (const std::exception& error) {
      ADD_FAILURE() << (sends() ? "first side: " : "second side: ") << error.what();
    }
    return "";
  }

  std::unique_ptr<check::Rank> NewRank(int version) override {
    return subject().make_rank(version);
  }
  check::Facts& facts() override { Refuse(); }
  void FreezeOther() override { Refuse(); }
  void ThawOther() override { Refuse(); }
  void KillOther() override { Refuse(); }
  void AwaitOthersExit() override { Refuse(); }
  void Exit() override { Refuse(); }

 private:
  [[noreturn]] static void Refuse() { check::Fail("this case needs processes"); }
};

class OnThreads : public testing::TestWithParam<const Case*> {};

TEST_P(OnThreads, Holds) {
  const check::Subject subject = Weft();
  auto ends = Must(driver::Line::Pair(kForever));
  SideThread first(subject, true, ends.first);
  SideThread second(subject, false, ends.second);
  TakeWarnings();
  std::jthread other;
  if (GetParam()->sides == check::Sides::kTwo) {
    other = std::jthread([&] { second.Play(*GetParam()); });
  }
  const std::string skipped = first.Play(*GetParam());
  if (other.joinable()) other.join();
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
  if (skipped.empty()) return;
  EXPECT_THAT(skipped, testing::AnyOf("maxRecvs is 1", testing::EndsWith("of free memory")));
  GTEST_SKIP() << skipped;
}

INSTANTIATE_TEST_SUITE_P(Check, OnThreads, testing::ValuesIn(CasesThatNeed(Needs::kNothing)),
                         [](const auto& named) {
                           return absl::StrReplaceAll(named.param->name, {{".", "_"}, {"-", "_"}});
                         });

// With native writes, a send to a frozen peer completes and leaves nothing to abort. The soft EFA
// and soft RoCE suites cover that abort by cutting off the NIC.
bool NicTakesWritesAlone() {
  return IsSetTo("WEFT_PROTOCOL", "rdma") && IsSetTo("TEST_NATIVE_WRITES", "1");
}

// Several cases sleep for seconds, so the cases run in parallel, the slow ones first.
TEST(CheckInProcesses, EveryOtherCaseHolds) {
  std::vector<const Case*> cases = CasesThatNeed(Needs::kProcesses);
  std::ranges::reverse(cases);
  if (std::getenv("SIM_PERSONALITY") != nullptr) {  // NOLINT(concurrency-mt-unsafe): one thread
    std::erase_if(cases, [](const Case* one) { return one->sides == check::Sides::kTwo; });
  }
  if (NicTakesWritesAlone()) {
    std::erase_if(cases, [](const Case* one) { return one->name == "promise.frozen-abort"; });
  }
  // Ranks that open efa's large endpoints together starve those that have a short timeout.
  int at_once = IsSetTo("TEST_PROVIDER", "efa") ? 3 : 7;
  // The soft RoCE guest has one emulated CPU.
  if (IsSetTo("TEST_PROVIDER", "verbs")) at_once = 1;
  const auto outcomes =
      Must(check::RunApart(cases, Weft(), {kForever, at_once}, [](const Case&) {}));
  for (const check::Outcome& outcome : outcomes) {
    if (outcome.verdict == check::Verdict::kSkipped && outcome.tried->name == "abi.fused-devices") {
      continue;
    }
    EXPECT_EQ(outcome.verdict, check::Verdict::kPassed)
        << outcome.tried->name << ": " << outcome.reason << "\n"
        << absl::StrJoin(outcome.log, "\n");
  }
}

}  // namespace
}  // namespace weft::test
