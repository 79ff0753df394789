#include "tests/seeded/onesided_job.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "tests/cuda/control.h"
#include "tests/seeded/course.h"
#include "tests/seeded/stream.h"
#include "tests/sim/freeze.h"

namespace weft::seeded {
namespace {

struct Rank {
  const RankPlan& plan;
  std::unique_ptr<onesided::Transport> transport;
  std::unique_ptr<sim::Freeze> freeze;
  Instant resumes_at;
  bool closed = false;
  // The rank makes no calls until the other ranks are done.
  bool dead = false;
};

class OneSidedJob : Pinned {
 public:
  OneSidedJob(const Plan& plan, sim::Dice& dice);
  Tally Run();
  std::vector<std::string> TakeWarnings() { return site_.TakeWarnings(); }

 private:
  void TakeTurn(size_t rank);
  void CountStep();
  void HaltIfDue();
  void Close(size_t rank, bool abruptly);
  bool Finished() const;
  bool Stuck();
  void Finish();

  const Plan& plan_;
  const Mishaps& mishaps_ = plan_.mishaps;
  sim::Dice& dice_;
  Course course_{plan_};
  onesided::Site site_{{plan_.settings.begin(), plan_.settings.end()}};
  Excuses& excuses_ = course_.excuses();
  // By initiator and target.
  std::map<std::pair<size_t, size_t>, Stream::Shared> shared_;
  bool with_stale_keys_ = false;
  // By flow. They outlive the transports, which may use their memory until they close.
  std::deque<Stream> streams_;
  std::vector<Rank> ranks_;
  bool abort_due_ = false;
  Tally tally_;
};

OneSidedJob::OneSidedJob(const Plan& plan, sim::Dice& dice) : plan_(plan), dice_(dice) {
  course_.Prepare();
  for (const RankPlan& rank : plan.ranks) {
    sim::Simulator().SetProcess(static_cast<int>(ranks_.size()));
    ranks_.push_back(
        {rank, site_.Open({.most_operations = dice.Chance(0.1) ? 3U : 4096U}, rank.nics)});
  }
  with_stale_keys_ = dice.Chance(0.1);
  for (const Flow& flow : plan.flows) {
    streams_.emplace_back(
        Stream::Needs{streams_.size(), flow, *ranks_[flow.from].transport,
                      *ranks_[flow.to].transport, excuses_, shared_[{flow.from, flow.to}],
                      shared_[{flow.to, flow.from}], with_stale_keys_},
        dice);
  }
}

Tally OneSidedJob::Run() {
  course_.ReadClock();
  CountStep();
  while (!Finished() && !Stuck()) {
    course_.BeginRound();
    HaltIfDue();
    if (std::exchange(abort_due_, false)) Close(dice_.UpTo(ranks_.size() - 1), dice_.Chance(0.7));
    for (size_t i = 0; i < ranks_.size(); ++i) {
      TakeTurn(course_.idle_rounds() > Course::kBusyRounds ? i : dice_.UpTo(ranks_.size() - 1));
      for (Stream& stream : streams_) stream.CheckSignals();
    }
    course_.EndRound();
  }
  Finish();
  return tally_;
}

void OneSidedJob::TakeTurn(size_t rank) {
  Rank& own = ranks_[rank];
  if (own.dead || own.closed || course_.now() < own.resumes_at) return;
  own.freeze.reset();
  size_t steps = own.transport->Progress();
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (plan_.flows[i].from != rank) continue;
    Stream& stream = streams_[i];
    while (dice_.Chance(0.9 * plan_.flows[i].sender.zeal) && stream.StartNext()) ++steps;
    const bool swift =
        !mishaps_.has_faults() && !with_stale_keys_ && std::ranges::none_of(ranks_, &Rank::closed);
    if (swift && stream.successes() > 8 && dice_.Chance(0.003)) stream.Flush();
  }
  if (steps != 0 && dice_.Chance(own.plan.pause)) {
    const auto longest = static_cast<uint64_t>(own.plan.longest_pause.count());
    own.resumes_at = course_.now() + Duration(dice_.UpTo(longest));
  }
  for (; steps != 0; --steps) CountStep();
}

void OneSidedJob::CountStep() { abort_due_ |= course_.CountStep(); }

void OneSidedJob::HaltIfDue() {
  const std::optional<Halt> halt = course_.TakeDueHalt();
  if (!halt) return;
  Rank& rank = ranks_[halt->rank];
  if (rank.closed) return;
  const auto poll = [&transport = *rank.transport] { transport.Progress(); };
  if (halt->kind == Halt::Kind::kPaused) {
    rank.freeze = std::make_unique<sim::Freeze>(poll, halt->length);
    rank.resumes_at = Clock::now() + halt->length;
    excuses_.OnPause(halt->rank);
    return;
  }
  rank.dead = true;
  excuses_.OnRankGone(halt->rank, "is dead");
  if (halt->kind == Halt::Kind::kFrozen) rank.freeze = std::make_unique<sim::Freeze>(poll);
  if (halt->kind != Halt::Kind::kKilled) return;
  for (const int nic : plan_.RailsOf(halt->rank)) sim::Simulator().Kill(nic);
}

void OneSidedJob::Close(size_t rank, bool abruptly) {
  Rank& own = ranks_[rank];
  if (std::exchange(own.closed, true)) return;
  excuses_.OnRankGone(rank, "has closed");
  own.freeze.reset();
  course_.Time([&] { abruptly ? own.transport->Abort() : own.transport->Close(); }, abruptly);
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (plan_.flows[i].to == rank) streams_[i].OnTargetClosed();
  }
}

bool OneSidedJob::Finished() const {
  for (size_t i = 0; i < streams_.size(); ++i) {
    const Rank& initiator = ranks_[plan_.flows[i].from];
    if (!initiator.dead && !initiator.closed && !streams_[i].finished()) return false;
  }
  return true;
}

bool OneSidedJob::Stuck() {
  const Instant all_awake = std::ranges::max_element(ranks_, {}, &Rank::resumes_at)->resumes_at;
  const Duration wait = course_.Waited(all_awake);
  tally_.longest_wait = std::max(tally_.longest_wait, wait);
  if (wait < course_.Patience()) return false;
  std::string state;
  for (const Stream& stream : streams_) absl::StrAppend(&state, "\n  ", stream.Describe());
  ADD_FAILURE() << "the job is stuck at step " << course_.steps() << ":" << state;
  return true;
}

void OneSidedJob::Finish() {
  for (Rank& rank : ranks_) rank.freeze.reset();
  if (mishaps_.heals_before_finalize) {
    course_.Heal();
    Course::AwaitLateWrites();
  }
  for (size_t rank = 0; rank < ranks_.size(); ++rank) Close(rank, false);
  for (Stream& stream : streams_) {
    stream.Audit();
    tally_.successes += stream.successes();
    tally_.failures += stream.failures();
  }
}

}  // namespace

Tally RunOneSidedJob(const Plan& plan, sim::Dice& dice) {
  cuda::Driver().Reset({});
  OneSidedJob job(plan, dice);
  const Tally tally = job.Run();
  if (testing::Test::HasFailure()) {
    ADD_FAILURE() << "The plan:\n"
                  << plan.Describe() << "\nThe warnings:\n"
                  << absl::StrJoin(job.TakeWarnings(), "\n");
  }
  return tally;
}

}  // namespace weft::seeded
