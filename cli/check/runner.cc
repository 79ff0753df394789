#include "cli/check/runner.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <list>
#include <thread>

#include "absl/strings/str_split.h"
#include "cli/check/case_supervisor.h"
#include "core/mapped_pages.h"

namespace weft::check {
namespace {

struct CaseRun {
  SharedStatus& shared_status() const {
    return *reinterpret_cast<SharedStatus*>(pages.bytes().data());
  }

  CaseResult& result;
  MappedPages pages;
  pid_t supervisor_pid = 0;
  Instant start = Clock::now();
};

absl::StatusOr<CaseRun> StartCase(CaseResult& result, const PluginUnderTest& target,
                                  Duration timeout) {
  WEFT_ASSIGN_OR_RETURN(MappedPages pages,
                        MappedPages::Map(sizeof(SharedStatus), MappedPages::Sharing::kShared));
  CaseRun run{result, std::move(pages)};
  std::construct_at(&run.shared_status());
  std::fflush(nullptr);
  const pid_t parent_pid = getpid();
  run.supervisor_pid = fork();
  if (run.supervisor_pid < 0) return absl::ErrnoToStatus(errno, "fork");
  if (run.supervisor_pid == 0)
    SuperviseCase(*result.test_case, target, timeout, parent_pid, run.shared_status());
  return run;
}

// If the supervisor has exited, fills in the result and returns true.
bool TryCollectResult(const CaseRun& run) {
  int status = 0;
  if (waitpid(run.supervisor_pid, &status, WNOHANG) == 0) return false;
  const SharedStatus& shared = run.shared_status();
  CaseResult& result = run.result;
  result.verdict = status == 0 ? shared.verdict : Verdict::kFailed;
  result.reason = status == 0 ? shared.reason.view() : "its supervisor process was killed";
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
  // If SIGCHLD was inherited as ignored, waitpid would get no exit status.
  std::signal(SIGCHLD, SIG_DFL);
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
