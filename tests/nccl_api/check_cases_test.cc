// The cases of `weft check`, held to Weft's own result codes and wording. Their ranks are threads
// where possible: that is quicker, and the simulated provider cannot connect processes.

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/check/runner.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using check::Case;
using check::Isolation;

check::PluginUnderTest WeftUnderTest() {
  return {.path = kPluginPath,
          // A sanitizer's shadow would take several times as much memory again.
          .max_message_size = kSanitized ? 32 * kMiB : 1024 * kMiB,
          .pedantic = true,
          .make_rank = [](int version) { return std::make_unique<TestRank>(version); }};
}

std::vector<const Case*> CasesWithIsolation(Isolation isolation) {
  std::vector<const Case*> cases;
  for (const Case& known : check::AllCases()) {
    if (known.isolation == isolation) cases.push_back(&known);
  }
  return cases;
}

class ThreadCaseRank final : public check::CaseSide {
 public:
  ThreadCaseRank(const check::PluginUnderTest& under_test, bool sends,
                 driver::BootstrapSocket& socket)
      : CaseSide(under_test, sends, socket) {}

  // Returns the reason for skipping if the case does not apply, and otherwise an empty string.
  std::string RunCase(const Case& test_case) {
    try {
      test_case.body(*this);
    } catch (const Skipped& skipped) {
      return skipped.what();
    } catch (const std::exception& error) {
      ADD_FAILURE() << (is_sender() ? "first side: " : "second side: ") << error.what();
    }
    return "";
  }

  std::unique_ptr<check::Rank> NewRank(int version) override { return target().make_rank(version); }
  check::PluginFacts& facts() override { FailAsUnsupported(); }
  void FreezePeer() override { FailAsUnsupported(); }
  void ResumePeer() override { FailAsUnsupported(); }
  void KillPeer() override { FailAsUnsupported(); }
  void AwaitPeerExit() override { FailAsUnsupported(); }
  void Exit() override { FailAsUnsupported(); }

 private:
  [[noreturn]] static void FailAsUnsupported() { check::Fail("this case needs processes"); }
};

class OnThreads : public testing::TestWithParam<const Case*> {};

TEST_P(OnThreads, Holds) {
  const check::PluginUnderTest under_test = WeftUnderTest();
  auto ends = Must(driver::BootstrapSocket::CreatePair(kHangTimeout));
  ThreadCaseRank first(under_test, true, ends.first);
  ThreadCaseRank second(under_test, false, ends.second);
  TakeWarnings();
  std::jthread other;
  if (GetParam()->sides == check::Sides::kTwo) {
    other = std::jthread([&] { second.RunCase(*GetParam()); });
  }
  const std::string skipped = first.RunCase(*GetParam());
  if (other.joinable()) other.join();
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
  if (skipped.empty()) return;
  EXPECT_THAT(skipped, testing::AnyOf("maxRecvs is 1", testing::EndsWith("of free memory")));
  GTEST_SKIP() << skipped;
}

INSTANTIATE_TEST_SUITE_P(Check, OnThreads,
                         testing::ValuesIn(CasesWithIsolation(Isolation::kThreads)),
                         [](const auto& named) {
                           return absl::StrReplaceAll(named.param->name, {{".", "_"}, {"-", "_"}});
                         });

// With native writes, a send to a frozen peer completes and leaves nothing to abort. The soft EFA
// and soft RoCE suites cover that abort by cutting off the NIC.
bool HasNativeRdmaWrites() {
  return EnvEquals("WEFT_PROTOCOL", "rdma") && EnvEquals("TEST_NATIVE_WRITES", "1");
}

// Several cases sleep for seconds, so the cases run in parallel, the slow ones first.
TEST(CheckInProcesses, EveryOtherCaseHolds) {
  std::vector<const Case*> cases = CasesWithIsolation(Isolation::kProcesses);
  std::ranges::reverse(cases);
  if (std::getenv("SIM_PERSONALITY") != nullptr) {  // NOLINT(concurrency-mt-unsafe): one thread
    std::erase_if(cases, [](const Case* one) { return one->sides == check::Sides::kTwo; });
  }
  if (HasNativeRdmaWrites()) {
    std::erase_if(cases, [](const Case* one) { return one->name == "promise.frozen-abort"; });
  }
  // Ranks that open efa's large endpoints together starve those that have a short timeout.
  int at_once = EnvEquals("TEST_PROVIDER", "efa") ? 3 : 7;
  // The soft RoCE guest has one emulated CPU.
  if (EnvEquals("TEST_PROVIDER", "verbs")) at_once = 1;
  const auto outcomes =
      Must(check::RunIsolated(cases, WeftUnderTest(), {kHangTimeout, at_once}, [](const Case&) {}));
  for (const check::CaseResult& outcome : outcomes) {
    if (outcome.verdict == check::Verdict::kSkipped &&
        outcome.test_case->name == "abi.fused-devices") {
      continue;
    }
    EXPECT_EQ(outcome.verdict, check::Verdict::kPassed)
        << outcome.test_case->name << ": " << outcome.reason << "\n"
        << absl::StrJoin(outcome.log, "\n");
  }
}

}  // namespace
}  // namespace weft::test
