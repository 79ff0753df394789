#include "cli/check/runner.h"

#include <unistd.h>

#include <list>
#include <memory>
#include <thread>

#include "absl/strings/str_split.h"
#include "cli/check/case_supervisor.h"
#include "cli/driver/child_process.h"
#include "core/mapped_pages.h"

namespace weft::check {
namespace {

struct CaseRun {
  CaseResult& result;
  MappedPages pages;
  // Lies in `pages`.
  const SharedStatus& shared;
  driver::ChildProcess supervisor;
  Instant start;
};

absl::StatusOr<CaseRun> StartCase(CaseResult& result, const PluginUnderTest& target,
                                  Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(MappedPages pages,
                        MappedPages::Map(sizeof(SharedStatus), MappedPages::Sharing::kShared));
  SharedStatus& shared = *std::construct_at(reinterpret_cast<SharedStatus*>(pages.bytes().data()));
  const Instant start = Clock::now();
  const pid_t parent_pid = getpid();
  const auto supervise = [&]() -> absl::Status {
    SuperviseCase(*result.test_case, target, timeout, parent_pid, shared);
  };
  // If this process dies, the supervisor still has to kill the case's processes.
  WEFT_ASSIGN_OR_RETURN(
      driver::ChildProcess supervisor,
      driver::ChildProcess::Fork(supervise, driver::ChildProcess::IfOrphaned::kKeepRunning));
  return CaseRun{result, std::move(pages), shared, std::move(supervisor), start};
}

// If the supervisor has exited, fills in the result and returns true.
bool TryCollectResult(CaseRun& run) {
  if (run.supervisor.Poll() != driver::ChildProcess::State::kExited) return false;
  const bool finished = run.supervisor.exit_status().ok();
  const SharedStatus& shared = run.shared;
  CaseResult& result = run.result;
  result.verdict = finished ? shared.verdict : Verdict::kFailed;
  result.reason = finished ? shared.reason.view() : "its supervisor process was killed";
  result.log = absl::StrSplit(shared.log.view(), '\n', absl::SkipEmpty());
  result.time = Clock::now() - run.start;
  result.facts = shared.facts;
  return true;
}

}  // namespace

absl::StatusOr<std::vector<CaseResult>> RunIsolated(std::span<const Case* const> cases,
                                                    const PluginUnderTest& target,
                                                    const RunLimits& limits,
                                                    absl::FunctionRef<void(const Case&)> on_start) {
  std::vector<CaseResult> results(cases.size());
  std::list<CaseRun> running;
  absl::Status status;
  for (size_t next = 0; !running.empty() || (next < cases.size() && status.ok());) {
    if (next < cases.size() && status.ok() && std::ssize(running) < limits.jobs) {
      on_start(*cases[next]);
      results[next].test_case = cases[next];
      auto run = StartCase(results[next++], target, limits.timeout);
      status = run.status();
      if (run.ok()) running.push_back(*std::move(run));
    } else if (running.remove_if(TryCollectResult) == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  WEFT_RETURN_IF_ERROR(status);
  return results;
}

}  // namespace weft::check
