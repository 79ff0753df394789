#include "tests/seeded/job.h"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/check.h"
#include "tests/cuda/control.h"
#include "tests/seeded/course.h"
#include "tests/seeded/ends.h"
#include "tests/sim/freeze.h"
#include "tests/support/usage.h"

namespace weft::seeded {
namespace {

constexpr uint64_t kLongestFreeNanoseconds = 2'000'000;
// Rounds without a step, after which everybody makes every call that it can, so that only Weft can
// be stuck.
constexpr size_t kCasualRounds = 24;
// How long finalize waits for a recall that it has reason to expect.
constexpr Duration kPatienceWithRecalls = std::chrono::seconds(2);
// And how long flushes go on lapsing on a NIC that takes writes but cannot reach itself.
constexpr Duration kPatienceWithLapses = 20 * kLapse;

// Mapped once, as fresh pages would cost more than the rest of a run.
const test::Block& BlockOf(size_t arena) {
  static const auto kBlocks = [] {
    std::deque<test::Block> blocks;
    for (const Arena& each : kArenas) blocks.emplace_back(size_t{512} << 20, each.memory, each.gpu);
    return blocks;
  }();
  return kBlocks[arena];
}

struct Rank {
  explicit Rank(const RankPlan& own) : plan(own) {}

  bool all_closed() const { return std::ranges::all_of(ends, &End::closed); }
  bool finished() const {
    return dead ||
           std::ranges::all_of(ends, [](auto& end) { return end->finished() || end->closed(); });
  }

  const RankPlan& plan;
  // Empty once finalized.
  std::optional<test::TestRank> context;
  std::vector<std::unique_ptr<End>> ends;
  std::optional<sim::Freeze> freeze;
  Instant resumes_at;
  Instant aborts_at = Instant::max();
  Duration teardown{};
  // NCCL's progress thread ends at its first error, and before an abort.
  bool halted = false;
  // It makes no call until the others are through.
  bool dead = false;
};

class Job : Pinned {
 public:
  Job(const Plan& plan, sim::Dice& dice);
  Outcome Run();
  // All so far.
  const std::vector<std::string>& Warnings();

 private:
  std::vector<Lot> TakeLots(size_t rank, const Layout& layout);
  void TakeTurn(Rank& rank);
  void Work(Rank& rank);
  void OnError(Rank& rank, End& end);
  // Closes one end, or finalizes if none is left.
  void TearDown(Rank& rank);
  void NoteStrandedMessages(const Rank& left);
  bool FlushesFailedWithCause() const;
  bool WritesFailedWithCause();
  void CountStep();
  void HaltIfDue();
  void HealIfDue();
  void DropHopelessAccepts();
  void Abort(Rank* first);
  void CheckProgress();
  void Audit();

  bool pressed() const { return course_.idle_rounds() > kCasualRounds; }
  bool AwaitsHealing(const Rank& rank) const {
    return mishaps_.heals_before_finalize && !healed_ && !rank.plan.leaves_early &&
           rank.all_closed();
  }

  const Plan& plan_;
  const Mishaps& mishaps_ = plan_.mishaps;
  sim::Dice& dice_;
  std::array<size_t, kArenas.size()> taken_{};
  std::deque<test::ScopedVariable> settings_;
  Course course_{plan_};
  Landings landings_{mishaps_.corruption.has_value()};
  // By flow.
  std::deque<Story> stories_;
  std::deque<Rank> ranks_;
  // By flow.
  std::vector<const End*> senders_;
  std::vector<End*> receivers_;
  Instant started_;
  // Something has happened that an error may come of.
  bool harmed_ = mishaps_.corruption.has_value();
  bool aborting_ = false;
  bool healed_ = false;
  Outcome outcome_;
  std::vector<std::string> warnings_;
};

Job::Job(const Plan& plan, sim::Dice& dice) : plan_(plan), dice_(dice) {
  for (const auto& [name, value] : plan.settings)
    settings_.emplace_back(name.c_str(), value.c_str());
  course_.Prepare();
  if (mishaps_.corruption) sim::Simulator().Corrupt(*mishaps_.corruption);
  std::vector<test::TestRank*> contexts;
  for (const RankPlan& rank : plan.ranks) {
    contexts.push_back(&ranks_.emplace_back(rank).context.emplace());
    contexts.back()->UseDevices(rank.nics);
  }
  for (const Flow& flow : plan.flows) {
    const size_t index = receivers_.size();
    Story& story = stories_.emplace_back(flow);
    auto receiver = std::make_unique<ReceiveEnd>(
        End::Needs{index, *contexts[flow.to], flow, TakeLots(flow.to, flow.received_into), story},
        landings_, mishaps_.has_faults());
    receivers_.push_back(receiver.get());
    ranks_[flow.from].ends.push_back(std::make_unique<SendEnd>(
        End::Needs{index, *contexts[flow.from], flow, TakeLots(flow.from, flow.sent_from), story},
        receiver->handle()));
    senders_.push_back(ranks_[flow.from].ends.back().get());
    ranks_[flow.to].ends.push_back(std::move(receiver));
  }
}

std::vector<Lot> Job::TakeLots(size_t rank, const Layout& layout) {
  std::vector<Lot> lots;
  for (const Layout::Region& region : layout.regions) {
    const test::Block& block = BlockOf(region.arena);
    size_t& taken = taken_[region.arena];
    lots.push_back({block, taken, region.size, plan_.ranks[rank].shares_pool});
    taken += region.size;
    Check(taken <= block.bytes().size(), "an arena holds all buffers of a plan");
  }
  return lots;
}

Outcome Job::Run() {
  course_.ReadClock();
  started_ = course_.now();
  CountStep();
  while (std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.context.has_value(); })) {
    course_.BeginRound();
    HaltIfDue();
    for (size_t i = 0; i < ranks_.size(); ++i) {
      TakeTurn(ranks_[pressed() ? i : dice_.UpTo(ranks_.size() - 1)]);
    }
    HealIfDue();
    course_.EndRound();
    if (!aborting_) CheckProgress();
  }
  Audit();
  return outcome_;
}

void Job::TakeTurn(Rank& rank) {
  if (!rank.context || AwaitsHealing(rank)) return;
  if (rank.dead) return healed_ ? TearDown(rank) : void();
  if (rank.freeze && course_.now() < rank.resumes_at) return;
  rank.freeze.reset();
  if (course_.now() >= rank.aborts_at) return TearDown(rank);
  if (rank.halted || course_.now() < rank.resumes_at) return;
  if (!rank.finished()) return Work(rank);
  if (rank.plan.leaves_early || std::ranges::all_of(ranks_, &Rank::finished)) TearDown(rank);
}

void Job::Work(Rank& rank) {
  for (const auto& end : rank.ends) {
    if (end->wants_to_close() && !end->closed()) course_.Time([&] { end->Close(); });
    const Turn turn = end->TakeTurn(dice_, pressed());
    if (turn == Turn::kIdle) continue;
    if (turn == Turn::kError) return OnError(rank, *end);
    CountStep();
    if (dice_.Chance(rank.plan.pause)) {
      const auto longest = static_cast<uint64_t>(rank.plan.longest_pause.count());
      rank.resumes_at = course_.now() + Duration(dice_.UpTo(longest));
      return;
    }
  }
}

void Job::OnError(Rank& rank, End& end) {
  harmed_ |= outcome_.stranded || FlushesFailedWithCause() || WritesFailedWithCause();
  EXPECT_TRUE(harmed_) << "an error without a cause, at step " << course_.steps() << ": "
                       << end.Describe();
  if (!aborting_) outcome_.ending = Ending::kError;
  if (mishaps_.carries_on && !aborting_) {
    course_.Time([&] { end.Close(); });
    return;
  }
  rank.halted = true;
  Abort(nullptr);
}

void Job::TearDown(Rank& rank) {
  rank.halted = aborting_;
  const auto open = std::ranges::find(rank.ends, false, &End::closed);
  if (open == rank.ends.end()) {
    rank.teardown += course_.Time([&] { rank.context.reset(); });
    NoteStrandedMessages(rank);
    return;
  }
  rank.teardown += course_.Time([&] { (*open)->Close(); });
  // Freeing a buffer takes NCCL a while, in which a late write has its chance.
  if (aborting_) rank.aborts_at = course_.now() + Duration(dice_.UpTo(kLongestFreeNanoseconds));
}

// The copies that a recall needs go with their sender.
void Job::NoteStrandedMessages(const Rank& left) {
  for (size_t i = 0; plan_.rdma && i < plan_.flows.size(); ++i) {
    const Flow& flow = plan_.flows[i];
    const Story& story = stories_[i];
    if (&ranks_[flow.from] != &left) continue;
    if (story.sender_is_warned && left.teardown < kPatienceWithRecalls) continue;
    for (size_t message = 0; message < flow.messages.size(); ++message) {
      outcome_.stranded |= story.sends[message] == Story::Stage::kDone &&
                           story.receives[message] < Story::Stage::kDone &&
                           !flow.sent_from.OnGpu(message) && flow.received_into.OnGpu(message);
    }
  }
}

bool Job::FlushesFailedWithCause() const {
  const auto cuts_a_loop = [](const Outage& outage) {
    return std::ranges::any_of(outage.paths,
                               [](const Path& path) { return path.first == path.second; });
  };
  return std::ranges::any_of(stories_, &Story::flush_failed) &&
         std::ranges::any_of(mishaps_.outages, cuts_a_loop) &&
         Clock::now() - started_ >= kPatienceWithLapses;
}

// Where every fifth operation fails, so may every attempt at one message within the short timeout.
bool Job::WritesFailedWithCause() {
  return mishaps_.failure > 0.1 && std::ranges::any_of(Warnings(), [](const std::string& text) {
           return absl::StrContains(text, "writes to it have failed for");
         });
}

const std::vector<std::string>& Job::Warnings() {
  std::ranges::move(test::TakeWarnings(), std::back_inserter(warnings_));
  return warnings_;
}

void Job::CountStep() {
  const Course::Onset onset = course_.CountStep();
  harmed_ |= (onset.failures && !plan_.rdma) || onset.harmful_outage;
  if (!onset.abort) return;
  if (outcome_.ending == Ending::kFinished) outcome_.ending = Ending::kAborted;
  Abort(&ranks_[dice_.UpTo(ranks_.size() - 1)]);
}

// Between turns, as a frozen rank's next call would block.
void Job::HaltIfDue() {
  const std::optional<Halt> halt = course_.TakeDueHalt();
  if (!halt || healed_) return;
  Rank& rank = ranks_[halt->rank];
  if (!rank.context) return;
  if (halt->kind == Halt::Kind::kPaused) {
    rank.freeze.emplace(*rank.context, halt->length);
    rank.resumes_at = Clock::now() + halt->length;
    return;
  }
  if (halt->kind == Halt::Kind::kFrozen) rank.freeze.emplace(*rank.context);
  if (halt->kind == Halt::Kind::kKilled) {
    for (const int nic : plan_.RailsOf(halt->rank)) sim::Simulator().Kill(nic);
  }
  rank.dead = harmed_ = true;
}

void Job::HealIfDue() {
  const auto through = [this](const Rank& rank) {
    return rank.dead || !rank.context || AwaitsHealing(rank);
  };
  if (healed_ || !std::ranges::all_of(ranks_, through)) return;
  healed_ = true;
  course_.Heal();
  for (Rank& rank : ranks_) rank.freeze.reset();
  if (mishaps_.has_faults()) course_.Time([] { Course::AwaitLateWrites(); });
}

// An accept has no deadline until it has heard from a peer.
void Job::DropHopelessAccepts() {
  for (size_t i = 0; i < receivers_.size(); ++i) {
    const bool gone =
        ranks_[plan_.flows[i].from].dead || (senders_[i]->closed() && !senders_[i]->finished());
    if (gone && !receivers_[i]->connected()) receivers_[i]->Close();
  }
}

void Job::Abort(Rank* first) {
  if (std::exchange(aborting_, true)) return;
  harmed_ = true;
  for (Rank& rank : ranks_) rank.aborts_at = course_.now() + rank.plan.abort_lag;
  if (first != nullptr) first->aborts_at = course_.now();
}

void Job::CheckProgress() {
  if (harmed_ && pressed()) DropHopelessAccepts();
  const Instant all_awake = std::ranges::max_element(ranks_, {}, &Rank::resumes_at)->resumes_at;
  const Duration wait = course_.Waited(all_awake);
  outcome_.longest_wait = std::max(outcome_.longest_wait, wait);
  if (wait < course_.Patience()) return;
  std::string state;
  for (const Rank& rank : ranks_) {
    for (const auto& end : rank.ends) absl::StrAppend(&state, "\n  ", end->Describe());
  }
  ADD_FAILURE() << "the job is stuck at step " << course_.steps() << ":" << state;
  Abort(nullptr);
}

void Job::Audit() {
  for (const Rank& rank : ranks_) {
    for (const auto& end : rank.ends) end->ExpectNoStrayBytes();
    outcome_.longest_teardown = std::max(outcome_.longest_teardown, rank.teardown);
  }
  for (const End* receiver : receivers_) outcome_.messages_received += receiver->messages_done();
  for (const Story& story : stories_) {
    if (plan_.rdma) outcome_.recalls += story.late_gpu_receives;
    outcome_.flushes += story.flushes;
  }
  EXPECT_EQ(landings_.offence(), "");
  EXPECT_LT(outcome_.longest_teardown, kLongestTeardown);
}

void ExpectNoNeedlessWarning(const std::vector<std::string>& warnings, const Mishaps& mishaps,
                             const Outcome& outcome) {
  using testing::AnyOf;
  using testing::HasSubstr;
  if (outcome.stranded && outcome.ending != Ending::kFinished) return;
  const bool only_paused = mishaps.halt && mishaps.halt->kind == Halt::Kind::kPaused &&
                           mishaps.failure == 0 && !mishaps.corruption;
  if ((!mishaps.has_faults() || only_paused) && !mishaps.abort_at_step) {
    EXPECT_THAT(warnings, testing::Each(HasSubstr("rail counts differ")));
  } else if (!mishaps.has_faults()) {
    // An abort among live peers runs into none of the limits on waiting for them.
    // A caller that leaves before it has had an answer knows no path for its goodbye.
    EXPECT_THAT(warnings, testing::Each(AnyOf(testing::Not(HasSubstr(" within ")),
                                              testing::EndsWith("awaited 1 accept"))));
  }
}

// Those of the stand-in driver, and descriptors, as a dma-buf's may be kept.
std::pair<size_t, size_t> OpenObjects() {
  BlockOf(0);
  return {cuda::Driver().OpenObjects(), test::OpenDescriptors()};
}

}  // namespace

Outcome RunJob(const Plan& plan, sim::Dice& dice) {
  cuda::Driver().Reset({});
  const auto open_before = OpenObjects();
  std::optional<Job> job(std::in_place, plan, dice);
  const Outcome outcome = job->Run();
  std::vector<std::string> warnings = job->Warnings();
  job.reset();
  std::ranges::move(test::TakeWarnings(), std::back_inserter(warnings));
  EXPECT_EQ(OpenObjects(), open_before);
  ExpectNoNeedlessWarning(warnings, plan.mishaps, outcome);
  if (testing::Test::HasFailure()) {
    ADD_FAILURE() << "The plan:\n"
                  << plan.Describe() << "\nThe warnings:\n"
                  << absl::StrJoin(warnings, "\n");
  }
  return outcome;
}

}  // namespace weft::seeded
