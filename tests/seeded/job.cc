#include "tests/seeded/job.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/check.h"
#include "tests/seeded/ends.h"

namespace weft::seeded {
namespace {

// Longer than any wait of Weft's own while all peers live.
constexpr Duration kPatience = std::chrono::seconds(10);
// A station waits two seconds each for its buffers and for confirmations, and a little for
// goodbyes.
constexpr Duration kLongestTeardown = std::chrono::seconds(5);
constexpr uint64_t kLongestFreeNanoseconds = 2'000'000;
// Rounds without a step, after which time is let pass: polling through a stall only costs.
constexpr size_t kBusyRounds = 4;
// And after which everybody makes every call that it can, so that only Weft can be stuck.
constexpr size_t kCasualRounds = 24;

// Mapped once, as fresh pages would cost more than the rest of a run.
std::span<std::byte> Arena() {
  static const Pages kPages = test::Must(Pages::Map(size_t{512} << 20));
  return kPages.bytes();
}

struct Rank {
  explicit Rank(const RankPlan& own) : plan(own) {}

  const RankPlan& plan;
  // Empty once finalized.
  std::optional<test::TestRank> context;
  std::vector<std::unique_ptr<End>> ends;
  Instant resumes_at;
  Instant aborts_at = Instant::max();
  Duration teardown{};
  // NCCL's progress thread ends at its first error, and before an abort.
  bool halted = false;
};

class Job : Pinned {
 public:
  Job(const Plan& plan, sim::Dice& dice);
  Outcome Run();

 private:
  Memory TakeMemory(size_t rank, size_t size);
  void TakeTurn(Rank& rank);
  void Work(Rank& rank);
  // Closes one end, or finalizes if none is left.
  void TearDown(Rank& rank);
  void Close(Rank& rank, End& end);
  void CountStep();
  void Doom(Ending ending, Rank& first);
  void GiveUp();
  void Audit();

  static bool Finished(const Rank& rank) { return std::ranges::all_of(rank.ends, &End::finished); }
  bool pressed() const { return idle_rounds_ > kCasualRounds; }
  bool failing() const { return plan_.failure != 0 && steps_ > plan_.failures_from_step; }
  bool doomed() const { return outcome_.ending != Ending::kFinished; }

  const Plan& plan_;
  sim::Dice& dice_;
  std::span<std::byte> arena_ = Arena();
  std::deque<test::ScopedVariable> settings_;
  std::deque<Rank> ranks_;
  std::vector<const End*> receivers_;
  size_t steps_ = 0;
  size_t idle_rounds_ = 0;
  Instant now_;
  Instant active_at_;
  Outcome outcome_;
};

Job::Job(const Plan& plan, sim::Dice& dice) : plan_(plan), dice_(dice) {
  for (const auto& [name, value] : plan.settings)
    settings_.emplace_back(name.c_str(), value.c_str());
  sim::Simulator().SetFaults(plan.faults);
  for (int nic = 0; nic < kNics; ++nic) {
    sim::Simulator().SetRate(nic, plan.rates[static_cast<size_t>(nic)]);
  }
  std::vector<test::TestRank*> contexts;
  for (const RankPlan& rank : plan.ranks) {
    contexts.push_back(&ranks_.emplace_back(rank).context.emplace());
    contexts.back()->UseDevices(rank.nics);
  }
  for (const Flow& flow : plan.flows) {
    const size_t index = receivers_.size();
    auto receiver = std::make_unique<ReceiveEnd>(index, *contexts[flow.to], flow,
                                                 TakeMemory(flow.to, flow.buffer_size));
    receivers_.push_back(receiver.get());
    ranks_[flow.from].ends.push_back(
        std::make_unique<SendEnd>(index, *contexts[flow.from], flow,
                                  TakeMemory(flow.from, flow.buffer_size), receiver->handle()));
    ranks_[flow.to].ends.push_back(std::move(receiver));
  }
}

Memory Job::TakeMemory(size_t rank, size_t size) {
  Check(size <= arena_.size(), "the arena holds all buffers of a plan");
  const auto buffer = std::exchange(arena_, arena_.subspan(size)).first(size);
  return {buffer, plan_.ranks[rank].shares_pool ? Arena() : buffer};
}

Outcome Job::Run() {
  now_ = Clock::now();
  CountStep();
  while (std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.context.has_value(); })) {
    ++idle_rounds_;
    for (size_t i = 0; i < ranks_.size(); ++i) {
      TakeTurn(ranks_[pressed() ? i : dice_.UpTo(ranks_.size() - 1)]);
    }
    if (idle_rounds_ > kBusyRounds) std::this_thread::sleep_for((now_ - active_at_) / 4);
    now_ = Clock::now();
    const Instant all_awake = std::ranges::max_element(ranks_, {}, &Rank::resumes_at)->resumes_at;
    const Duration patience = failing() ? plan_.patience_with_failures : kPatience;
    if (!doomed() && now_ - std::max(active_at_, all_awake) > patience) GiveUp();
  }
  Audit();
  return outcome_;
}

void Job::TakeTurn(Rank& rank) {
  if (!rank.context) return;
  if (now_ >= rank.aborts_at) return TearDown(rank);
  if (rank.halted || now_ < rank.resumes_at) return;
  if (!Finished(rank)) return Work(rank);
  if (rank.plan.leaves_early || std::ranges::all_of(ranks_, Finished)) TearDown(rank);
}

void Job::Work(Rank& rank) {
  for (const auto& end : rank.ends) {
    if (end->wants_to_close() && !end->closed()) Close(rank, *end);
    const Turn turn = end->TakeTurn(dice_, pressed());
    if (turn == Turn::kIdle) continue;
    if (turn == Turn::kError) {
      rank.halted = true;
      EXPECT_TRUE(doomed() || failing()) << "an error without a cause: " << end->Describe();
      return Doom(Ending::kError, rank);
    }
    CountStep();
    if (dice_.Chance(rank.plan.pause)) {
      const auto longest = static_cast<uint64_t>(rank.plan.longest_pause.count());
      rank.resumes_at = now_ + Duration(dice_.UpTo(longest));
      return;
    }
  }
}

void Job::TearDown(Rank& rank) {
  rank.halted = doomed();
  const auto open = std::ranges::find(rank.ends, false, &End::closed);
  if (open != rank.ends.end()) {
    Close(rank, **open);
    // Freeing a buffer takes NCCL a while, in which a late write has its chance.
    if (doomed()) rank.aborts_at = now_ + Duration(dice_.UpTo(kLongestFreeNanoseconds));
    return;
  }
  const Instant start = Clock::now();
  rank.context.reset();
  active_at_ = now_ = Clock::now();
  rank.teardown += now_ - start;
}

void Job::Close(Rank& rank, End& end) {
  const Instant start = Clock::now();
  end.Close();
  active_at_ = now_ = Clock::now();
  rank.teardown += now_ - start;
}

void Job::CountStep() {
  idle_rounds_ = 0;
  active_at_ = now_;
  if (plan_.failure != 0 && steps_ == plan_.failures_from_step) {
    sim::Faults faults = plan_.faults;
    faults.failure = plan_.failure;
    sim::Simulator().SetFaults(faults);
  }
  if (steps_++ == plan_.abort_at_step) {
    Doom(Ending::kAborted, ranks_[dice_.UpTo(ranks_.size() - 1)]);
  }
}

void Job::Doom(Ending ending, Rank& first) {
  if (doomed()) return;
  outcome_.ending = ending;
  for (Rank& rank : ranks_) rank.aborts_at = now_ + rank.plan.abort_lag;
  if (ending != Ending::kError) first.aborts_at = now_;
}

void Job::GiveUp() {
  if (!failing()) {
    std::string state;
    for (const Rank& rank : ranks_) {
      for (const auto& end : rank.ends) absl::StrAppend(&state, "\n  ", end->Describe());
    }
    ADD_FAILURE() << "the job is stuck, though nothing failed:" << state;
  }
  Doom(Ending::kStuck, ranks_.front());
}

void Job::Audit() {
  for (const Rank& rank : ranks_) {
    for (const auto& end : rank.ends) end->ExpectNoStrayBytes();
    outcome_.longest_teardown = std::max(outcome_.longest_teardown, rank.teardown);
  }
  for (const End* receiver : receivers_) outcome_.messages_received += receiver->messages_done();
  EXPECT_LT(outcome_.longest_teardown, kLongestTeardown);
}

}  // namespace

Outcome RunJob(const Plan& plan, sim::Dice& dice) {
  const Outcome outcome = Job(plan, dice).Run();
  const std::vector<std::string> warnings = test::TakeWarnings();
  if (plan.orderly()) {
    EXPECT_THAT(warnings, testing::Each(testing::HasSubstr("rail counts differ")));
  } else if (plan.failure == 0) {
    // An abort among live peers runs into none of the limits on waiting for them.
    EXPECT_THAT(warnings, testing::Each(testing::Not(testing::HasSubstr(" within "))));
  }
  if (testing::Test::HasFailure()) {
    ADD_FAILURE() << "The plan:\n"
                  << plan.Describe() << "\nThe warnings:\n"
                  << absl::StrJoin(warnings, "\n");
  }
  return outcome;
}

}  // namespace weft::seeded
