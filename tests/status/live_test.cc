// weft status on the files of a running job.

#include <filesystem>
#include <sstream>

#include "cli/status/report.h"
#include "cli/status/traces.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

constexpr size_t kRanks = 4;
constexpr size_t kLate = 2;

// Passes one message around a ring. The late rank sends first, once the parent releases it.
void PassOn(size_t rank, driver::Line& parent) {
  const ScopedVariable own_rank("RANK", absl::StrCat(rank).c_str());
  TestRank self;
  const Listening listening = self.Listen();
  Must(parent.Write(listening.handle));
  const auto next = self.Connect(Must(parent.Read<Handle>()), kMiB);
  const auto previous = self.Accept(listening, kMiB);
  if (rank == kLate) {
    Must(parent.Meet());
    next->Complete(next->Send(0, kMiB, 1));
  }
  previous->Complete(previous->Post(0, kMiB));
  if (rank != kLate) next->Complete(next->Send(0, kMiB, 1));
}

class LiveJob : public testing::TestWithParam<const char*> {
 protected:
  void AwaitFinding(std::string_view kind) const {
    Eventually([&] {
      absl::StatusOr<status::Job> job = status::Job::Read(options.folder);
      if (!job.ok()) return false;
      const status::Report report(*std::move(job), 0.3, {});
      if (report.findings.size() != 1) return false;
      const status::Finding& finding = report.findings.front();
      return NameOf(finding.kind) == kind && finding.affected == kRanks - 1 &&
             finding.process != nullptr && finding.process->rank == absl::StrCat(kLate);
    });
  }

  const status::Options options{.folder = absl::StrCat(testing::TempDir(), "/", GetParam())};
};

TEST_P(LiveJob, TheRankThatIsLateAndThenStoppedIsNamed) {
  const ScopedVariable protocol("WEFT_PROTOCOL", GetParam());
  const ScopedVariable folder("WEFT_METRICS_DIR", options.folder.c_str());
  const ScopedVariable interval("WEFT_METRICS_INTERVAL", "100ms");
  std::vector<Remote> ranks;
  ranks.reserve(kRanks);
  for (size_t rank = 0; rank < kRanks; ++rank) {
    ranks.push_back(Remote::Start([rank](driver::Line& parent) { PassOn(rank, parent); }));
  }
  for (size_t rank = 0; rank < kRanks; ++rank) {
    Must(ranks[rank].line.Write(Must(ranks[(rank + 1) % kRanks].line.Read<Handle>())));
  }
  AwaitFinding("late");

  std::stringstream traces;
  Must(status::CollectTraces(options, traces));
  size_t written = 0;
  for (std::string path; std::getline(traces, path);) written += std::filesystem::exists(path);
  EXPECT_EQ(written, kRanks);

  ranks[kLate].Freeze();
  AwaitFinding("silent");
  ranks[kLate].Thaw();
  Must(ranks[kLate].line.Meet());
  for (Remote& rank : ranks) rank.Finish();

  const status::Report report(Must(status::Job::Read(options.folder)), 0.3, {});
  EXPECT_THAT(report.findings, testing::IsEmpty());
  ASSERT_EQ(report.shown.size(), kRanks);
  for (const status::Process& process : report.job.processes()) {
    EXPECT_TRUE(process.ended);
    EXPECT_EQ(process.Total().sent_bytes, kMiB);
    EXPECT_EQ(process.Total().received_bytes, kMiB);
  }
}

INSTANTIATE_TEST_SUITE_P(Protocols, LiveJob, testing::Values("rdma", "sendrecv"));

}  // namespace
}  // namespace weft::test
