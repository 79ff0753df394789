#include "tests/seeded/onesided_job.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_join.h"
#include "tests/cuda/control.h"
#include "tests/seeded/stream.h"
#include "tests/seeded/weather.h"
#include "tests/sim/freeze.h"

namespace weft::seeded {
namespace {

using std::chrono::milliseconds;

// An operation may wait for a peer that has had to give up on another first.
constexpr Duration kPatience = 3 * kPeerTimeout;
constexpr Duration kLongestClose = std::chrono::seconds(5);
constexpr Duration kLongestSleep = milliseconds(50);
// Only a poll moves the network, and a quiet keeper polls every 100 ms.
constexpr Duration kTimeForLateWrites = milliseconds(250);
// Rounds without a step, after which time is let pass.
constexpr size_t kBusyRounds = 4;

struct Rank {
  const RankPlan& plan;
  std::unique_ptr<onesided::Transport> transport;
  std::unique_ptr<sim::Freeze> freeze;
  Instant resumes_at;
  bool closed = false;
  // It makes no call until the others are through.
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
  void Sever(size_t rank);
  bool Finished() const;
  bool Stuck();
  void Finish();

  const Plan& plan_;
  const Mishaps& mishaps_ = plan_.mishaps;
  sim::Dice& dice_;
  Weather weather_;
  onesided::Site site_{{plan_.settings.begin(), plan_.settings.end()}};
  Stream::Excuses excuses_;
  // By flow. They outlive the transports, which may use their memory until they close.
  std::deque<Stream> streams_;
  std::vector<Rank> ranks_;
  std::optional<Halt> halt_to_come_ = mishaps_.halt;
  bool abort_due_ = false;
  size_t steps_ = 0;
  size_t idle_rounds_ = 0;
  Instant now_;
  Instant active_at_;
  Tally tally_;
};

OneSidedJob::OneSidedJob(const Plan& plan, sim::Dice& dice) : plan_(plan), dice_(dice) {
  sim::Simulator().SetFaults(plan.faults);
  for (int nic = 0; nic < kNics; ++nic) {
    sim::Simulator().SetRate(nic, plan.rates[static_cast<size_t>(nic)]);
  }
  for (const RankPlan& rank : plan.ranks) {
    ranks_.push_back(
        {rank, site_.Open({.most_operations = dice.Chance(0.1) ? 3U : 4096U}, rank.nics)});
  }
  const bool with_stale_keys = dice.Chance(0.1);
  for (const Flow& flow : plan.flows) {
    streams_.emplace_back(flow, *ranks_[flow.from].transport, *ranks_[flow.to].transport,
                          static_cast<onesided::Tag>(streams_.size()), with_stale_keys, excuses_,
                          dice);
  }
}

Tally OneSidedJob::Run() {
  now_ = Clock::now();
  CountStep();
  while (!Finished() && !Stuck()) {
    ++idle_rounds_;
    HaltIfDue();
    if (std::exchange(abort_due_, false)) Close(dice_.UpTo(ranks_.size() - 1), dice_.Chance(0.7));
    for (size_t i = 0; i < ranks_.size(); ++i) {
      TakeTurn(idle_rounds_ > kBusyRounds ? i : dice_.UpTo(ranks_.size() - 1));
      for (Stream& stream : streams_) stream.CheckSignals();
    }
    if (idle_rounds_ > kBusyRounds) {
      std::this_thread::sleep_for(std::min((now_ - active_at_) / 4, kLongestSleep));
    }
    now_ = Clock::now();
  }
  Finish();
  return tally_;
}

void OneSidedJob::TakeTurn(size_t rank) {
  Rank& own = ranks_[rank];
  if (own.dead || own.closed || now_ < own.resumes_at) return;
  own.freeze.reset();
  size_t steps = own.transport->Progress();
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (plan_.flows[i].from != rank) continue;
    Stream& stream = streams_[i];
    while (dice_.Chance(0.9 * plan_.flows[i].sender.zeal) && stream.StartNext()) ++steps;
    const bool swift = !mishaps_.has_faults() && !excuses_.doubt;
    if (swift && stream.successes() > 8 && dice_.Chance(0.003)) stream.Flush();
  }
  if (steps != 0 && dice_.Chance(own.plan.pause)) {
    const auto longest = static_cast<uint64_t>(own.plan.longest_pause.count());
    own.resumes_at = now_ + Duration(dice_.UpTo(longest));
  }
  for (; steps != 0; --steps) CountStep();
}

void OneSidedJob::CountStep() {
  idle_rounds_ = 0;
  active_at_ = now_;
  const size_t step = steps_++;
  if (mishaps_.failure != 0 && step == mishaps_.failures_from_step) {
    sim::Faults faults = plan_.faults;
    faults.failure = mishaps_.failure;
    sim::Simulator().SetFaults(faults);
    excuses_.doubt = true;
  }
  for (const Outage& outage : mishaps_.outages) {
    if (step != outage.at_step) continue;
    weather_.Begin(outage);
    excuses_.doubt = true;
    excuses_.any |= outage.harmful;
  }
  abort_due_ |= step == mishaps_.abort_at_step;
}

void OneSidedJob::HaltIfDue() {
  if (!halt_to_come_ || steps_ <= halt_to_come_->at_step) return;
  const Halt halt = *halt_to_come_;
  halt_to_come_.reset();
  Rank& rank = ranks_[halt.rank];
  if (rank.closed) return;
  const auto poll = [&transport = *rank.transport] { transport.Progress(); };
  if (halt.kind == Halt::Kind::kPaused) {
    rank.freeze = std::make_unique<sim::Freeze>(poll, halt.length);
    rank.resumes_at = Clock::now() + halt.length;
    return;
  }
  rank.dead = true;
  Sever(halt.rank);
  if (halt.kind == Halt::Kind::kFrozen) rank.freeze = std::make_unique<sim::Freeze>(poll);
  if (halt.kind != Halt::Kind::kKilled) return;
  for (const int nic : plan_.RailsOf(halt.rank)) sim::Simulator().Kill(nic);
}

void OneSidedJob::Close(size_t rank, bool abruptly) {
  Rank& own = ranks_[rank];
  if (std::exchange(own.closed, true)) return;
  Sever(rank);
  own.freeze.reset();
  const Instant start = Clock::now();
  abruptly ? own.transport->Abort() : own.transport->Close();
  active_at_ = now_ = Clock::now();
  EXPECT_LT(now_ - start, kLongestClose);
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (plan_.flows[i].to == rank) streams_[i].OnTargetClosed();
  }
}

void OneSidedJob::Sever(size_t rank) {
  // The others may have to close endpoints for it.
  excuses_.doubt = true;
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (plan_.flows[i].from == rank || plan_.flows[i].to == rank) streams_[i].Sever();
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
  const Duration wait = now_ - std::max(active_at_, all_awake);
  tally_.longest_wait = std::max(tally_.longest_wait, wait);
  // Between spells a peer is heard, which starts its timeout anew.
  Duration patience = kPatience;
  for (const Outage& outage : mishaps_.outages) {
    patience += (outage.spells - 1) * (outage.length.value_or(Duration()) + outage.gap);
  }
  if (wait < patience) return false;
  std::string state;
  for (const Stream& stream : streams_) absl::StrAppend(&state, "\n  ", stream.Describe());
  ADD_FAILURE() << "the job is stuck at step " << steps_ << ":" << state;
  return true;
}

void OneSidedJob::Finish() {
  for (Rank& rank : ranks_) rank.freeze.reset();
  if (mishaps_.heals_before_finalize) {
    weather_.Clear();
    sim::Simulator().SetFaults(plan_.faults);
    std::this_thread::sleep_for(kTimeForLateWrites);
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
