// The progress thread, seen from outside its process.

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

using std::filesystem::path;

std::vector<path> ThreadsOf(pid_t process) {
  const std::filesystem::directory_iterator threads(absl::StrCat("/proc/", process, "/task"));
  return {begin(threads), end(threads)};
}

// The word after `key` in a thread's status.
std::string StatusOf(const path& thread, std::string_view key) {
  std::ifstream status(thread / "status");
  std::string word;
  while (status >> word && word != key) continue;
  status >> word;
  return word;
}

// Returns the CPU time of all threads but the main one, which runs the test's polling loop.
Duration BackgroundCpuTime(pid_t process) {
  Duration sum{};
  for (const path& thread : ThreadsOf(process)) {
    if (thread.filename() == absl::StrCat(process)) continue;
    int64_t nanoseconds = 0;
    EXPECT_TRUE(std::ifstream(thread / "schedstat") >> nanoseconds);
    sum += std::chrono::nanoseconds(nanoseconds);
  }
  return sum;
}

using ProgressThreadTest = InNamespaces;

TEST_F(ProgressThreadTest, BlocksSignalsAndLeavesItsCallersMaskAlone) {
  const Network network(2, 1);
  Job job(network, {});
  job.Exchange(0, 1, {.messages = 1});
  std::vector<uint64_t> masks;
  for (const path& thread : ThreadsOf(job.ProcessOf(0))) {
    if (StatusOf(thread, "Name:") != "weft-progress") continue;
    masks.push_back(std::stoull(StatusOf(thread, "SigBlk:"), nullptr, 16));
  }
  ASSERT_THAT(masks, SizeIs(1));
  for (const int signal : {SIGHUP, SIGINT, SIGUSR1, SIGPIPE, SIGALRM, SIGTERM, SIGCHLD, SIGRTMIN}) {
    EXPECT_EQ(masks[0] >> (signal - 1) & 1, 1) << "signal " << signal;
  }
  EXPECT_EQ(StatusOf(absl::StrCat("/proc/", job.ProcessOf(0)), "SigBlk:"),
            StatusOf("/proc/self", "SigBlk:"));
  job.Finish();
}

TEST_F(ProgressThreadTest, AnIdleRankSendsNothingAndUsesNextToNoCpu) {
  constexpr Duration kIdleTime = seconds(4);
  const Network network(2, 2);
  Job job(network, {{"WEFT_RAILS", "2"}});
  job.Exchange(0, 1, {.messages = 9});
  job.Await("the last sends", [&] { return std::ranges::all_of(job.flows(), &Flow::drained); });
  for (const size_t rank : {0U, 1U}) job.SetPhase(rank, RankState::Phase::kIdle);
  // Waits for the last acknowledgements, and for the progress thread's sleeps to lengthen.
  sleep_for(seconds(2));

  const auto sent = [&] { return network.BytesSent({0, 0}) + network.BytesSent({0, 1}); };
  const uint64_t sent_before = sent();
  const Duration cpu_before = BackgroundCpuTime(job.ProcessOf(0));
  sleep_for(kIdleTime);
  EXPECT_LT(Seconds(BackgroundCpuTime(job.ProcessOf(0)) - cpu_before), Seconds(kIdleTime) / 100);
  // The kernel may confirm a neighbour's address, in 42 bytes.
  EXPECT_LT(sent() - sent_before, 200);
  job.Finish();
}

}  // namespace
}  // namespace weft::test
