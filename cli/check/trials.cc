#include "cli/check/trials.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <list>
#include <thread>

#include "absl/strings/str_split.h"
#include "cli/check/warden.h"
#include "core/pages.h"

namespace weft::check {
namespace {

struct Trial {
  Board& board() const { return *reinterpret_cast<Board*>(shared.bytes().data()); }

  Outcome& outcome;
  Pages shared;
  pid_t warden = 0;
  Instant start = Clock::now();
};

absl::StatusOr<Trial> StartTrial(Outcome& outcome, const Subject& subject, Duration time_limit) {
  WEFT_ASSIGN_OR_RETURN(Pages shared, Pages::Map(sizeof(Board), Pages::Sharing::kWithChildren));
  Trial trial{outcome, std::move(shared)};
  std::construct_at(&trial.board());
  std::fflush(nullptr);
  const pid_t command = getpid();
  trial.warden = fork();
  if (trial.warden < 0) return absl::ErrnoToStatus(errno, "fork");
  if (trial.warden == 0) Oversee(*outcome.tried, subject, time_limit, command, trial.board());
  return trial;
}

// If the supervisor has exited, fills in the result and returns true.
bool Conclude(const Trial& trial) {
  int status = 0;
  if (waitpid(trial.warden, &status, WNOHANG) == 0) return false;
  const Board& board = trial.board();
  Outcome& outcome = trial.outcome;
  outcome.verdict = status == 0 ? board.verdict : Verdict::kFailed;
  outcome.reason = status == 0 ? board.reason.view() : "the process that oversaw it was killed";
  outcome.log = absl::StrSplit(board.log.view(), '\n', absl::SkipEmpty());
  outcome.time = Clock::now() - trial.start;
  outcome.facts = board.facts;
  return true;
}

}  // namespace

absl::StatusOr<std::vector<Outcome>> RunApart(std::span<const Case* const> cases,
                                              const Subject& subject, const Pace& pace,
                                              absl::FunctionRef<void(const Case&)> starting) {
  // If SIGCHLD was inherited as ignored, waitpid would get no exit status.
  std::signal(SIGCHLD, SIG_DFL);
  std::vector<Outcome> outcomes(cases.size());
  std::list<Trial> running;
  absl::Status status;
  for (size_t next = 0; !running.empty() || (next < cases.size() && status.ok());) {
    if (next < cases.size() && status.ok() && std::ssize(running) < pace.jobs) {
      starting(*cases[next]);
      outcomes[next].tried = cases[next];
      auto trial = StartTrial(outcomes[next++], subject, pace.time_limit);
      status = trial.status();
      if (trial.ok()) running.push_back(*std::move(trial));
    } else if (running.remove_if(Conclude) == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  WEFT_RETURN_IF_ERROR(status);
  return outcomes;
}

}  // namespace weft::check
