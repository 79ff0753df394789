#include "tests/seeded/job.h"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <utility>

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
// After this many rounds without a step, every rank makes every call that it can, so that a stall
// can only be Weft's fault.
constexpr size_t kCasualRounds = 24;
// Without faults, a close hits no timeout, and the peer notices it within this time.
constexpr Duration kPrompt = std::chrono::milliseconds(1500);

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
  // NCCL's proxy thread stops at its first error, and before an abort.
  bool halted = false;
  // The rank makes no calls until the other ranks are done.
  bool dead = false;
  // The rank has closed a comm with requests in flight.
  bool aborted = false;
  bool leaves_with_requests = false;
};

struct Connection {
  End* sender;
  End* receiver;
  // Why and when one end closed before it had finished.
  Excuse given_up;
  Instant given_up_at;
  // The number of messages received by the time the sender had finalized.
  std::optional<size_t> received_at_leave;
};

class Job : Pinned {
 public:
  Job(const Plan& plan, sim::Dice& dice);
  Outcome Run();

 private:
  std::vector<Lot> TakeLots(size_t rank, const Layout& layout);
  void TakeTurn(Rank& rank);
  void Work(Rank& rank);
  void OnError(Rank& rank, End& end);
  // Closes one end, or finalizes if none is left.
  void TearDown(Rank& rank);
  // Returns the duration of the close. `cause` is recorded if the end has not finished.
  Duration Close(Rank& rank, End& end, const std::string& cause);
  void OnFinalized(const Rank& rank);
  Excuse ExcuseFor(const End& end);
  void CountStep();
  void HaltIfDue();
  void HealIfDue();
  void DropHopelessAccepts();
  void Abort(Rank* first, const std::string& cause);
  void CheckProgress();
  void Audit();

  size_t IndexOf(const Rank& rank) const {
    return static_cast<size_t>(&rank.plan - plan_.ranks.data());
  }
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
  Excuses& excuses_ = course_.excuses();
  Landings landings_{mishaps_.corruption.has_value()};
  // By flow.
  std::deque<Story> stories_;
  std::deque<Rank> ranks_;
  // By flow.
  std::vector<Connection> connections_;
  // Set once all ranks are aborting.
  std::optional<std::string> aborting_;
  bool healed_ = false;
  Outcome outcome_;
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
    const size_t index = connections_.size();
    Story& story = stories_.emplace_back(flow);
    sim::Simulator().SetProcess(static_cast<int>(flow.to));
    auto receiver = std::make_unique<ReceiveEnd>(
        End::Needs{index, *contexts[flow.to], flow, TakeLots(flow.to, flow.received_into), story},
        landings_);
    ranks_[flow.from].ends.push_back(std::make_unique<SendEnd>(
        End::Needs{index, *contexts[flow.from], flow, TakeLots(flow.from, flow.sent_from), story},
        receiver->handle()));
    connections_.push_back({ranks_[flow.from].ends.back().get(), receiver.get()});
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
  // The rank's first connect opens its domains, which must belong to its simulated process.
  sim::Simulator().SetProcess(static_cast<int>(IndexOf(rank)));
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

Excuse Job::ExcuseFor(const End& end) {
  const size_t flow = end.flow();
  const Connection& connection = connections_[flow];
  const Instant now = Clock::now();
  if (Excuse excuse = excuses_.ForLosingPeer(flow, now)) return excuse;
  if (Excuse excuse = excuses_.ForRunningOutOfAttempts(flow, now)) return excuse;
  if (landings_.damaged_flow() == flow) return "a write of it has been damaged";
  if (stories_[flow].flush_failed) {
    if (Excuse excuse = excuses_.ForFlush(flow, now)) return excuse;
  }
  // A rank that aborts waits for no slow peer.
  const Rank& other = ranks_[end.sends() ? plan_.flows[flow].to : plan_.flows[flow].from];
  if (other.aborted || other.leaves_with_requests) {
    if (Excuse delay = excuses_.ForDelay(flow)) return delay;
  }
  // A completed send must be delivered, whatever the sender has done since.
  return end.awaits_only_done_sends() ? std::nullopt : connection.given_up;
}

void Job::OnError(Rank& rank, End& end) {
  const Excuse excuse = ExcuseFor(end);
  EXPECT_TRUE(excuse) << "an error without a cause on connection " << end.flow() << ", at step "
                      << course_.steps() << ": " << end.Describe()
                      << (end.awaits_only_done_sends() ? ", and awaits only sends that are done"
                                                       : "");
  const Connection& connection = connections_[end.flow()];
  if (!mishaps_.has_faults() && connection.given_up && end.connected()) {
    EXPECT_LT(Clock::now() - std::max(connection.given_up_at, rank.resumes_at), kPrompt)
        << "nothing has told of the other end's close: " << end.Describe();
  }
  if (!aborting_) outcome_.ending = Ending::kError;
  if (mishaps_.carries_on && !aborting_) {
    Close(rank, end, excuse.value_or("an error"));
    return;
  }
  rank.halted = true;
  Abort(nullptr, excuse.value_or("an error"));
}

Duration Job::Close(Rank& rank, End& end, const std::string& cause) {
  Connection& connection = connections_[end.flow()];
  const bool aborts = end.has_requests_in_flight();
  rank.aborted |= aborts;
  const Duration time = course_.Time([&] { end.Close(); }, aborts);
  if (!end.finished() && !connection.given_up) {
    connection.given_up = cause;
    connection.given_up_at = course_.now();
  }
  // An abort that the peer does not acknowledge closes all of the rank's endpoints.
  if (const Excuse delay = aborts ? excuses_.ForDelay(end.flow()) : std::nullopt) {
    excuses_.OnRankGone(IndexOf(rank),
                        absl::StrCat("has aborted connection ", end.flow(), ", where ", *delay));
  }
  return time;
}

void Job::TearDown(Rank& rank) {
  rank.halted = aborting_.has_value();
  rank.leaves_with_requests |= std::ranges::any_of(rank.ends, &End::has_requests_in_flight);
  const auto open = std::ranges::find(rank.ends, false, &End::closed);
  if (open == rank.ends.end()) {
    rank.teardown += course_.Time([&] { rank.context.reset(); });
    return OnFinalized(rank);
  }
  // Without an abort, only a dead rank has unfinished ends here.
  rank.teardown += Close(rank, **open, aborting_.value_or("a rank of it is dead"));
  // NCCL takes a while to free a buffer, which gives a late write time to land.
  if (aborting_) rank.aborts_at = course_.now() + Duration(dice_.UpTo(kLongestFreeNanoseconds));
}

void Job::OnFinalized(const Rank& rank) {
  for (size_t i = 0; i < plan_.flows.size(); ++i) {
    if (plan_.flows[i].from != IndexOf(rank)) continue;
    connections_[i].received_at_leave = connections_[i].receiver->messages_done();
  }
}

void Job::CountStep() {
  if (!course_.CountStep()) return;
  if (outcome_.ending == Ending::kFinished) outcome_.ending = Ending::kAborted;
  Abort(&ranks_[dice_.UpTo(ranks_.size() - 1)], "the planned abort");
}

// Runs between StepRank calls, because a frozen rank's next call would block.
void Job::HaltIfDue() {
  const std::optional<Halt> halt = course_.TakeDueHalt();
  if (!halt || healed_) return;
  Rank& rank = ranks_[halt->rank];
  if (!rank.context) return;
  sim::Simulator().SetProcess(static_cast<int>(halt->rank));
  if (halt->kind == Halt::Kind::kPaused) {
    rank.freeze.emplace(*rank.context, halt->length);
    rank.resumes_at = Clock::now() + halt->length;
    excuses_.OnPause(halt->rank);
    return;
  }
  if (halt->kind == Halt::Kind::kFrozen) rank.freeze.emplace(*rank.context);
  if (halt->kind == Halt::Kind::kKilled) {
    for (const int nic : plan_.RailsOf(halt->rank)) sim::Simulator().Kill(nic);
  }
  rank.dead = true;
  excuses_.OnRankGone(halt->rank, "is dead");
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

// An accept has no deadline until a peer has contacted it, so it would wait forever.
void Job::DropHopelessAccepts() {
  for (size_t i = 0; i < connections_.size(); ++i) {
    const Connection& connection = connections_[i];
    if (connection.receiver->connected() || connection.receiver->closed()) continue;
    if (connection.given_up || ranks_[plan_.flows[i].from].dead) connection.receiver->Close();
  }
}

void Job::Abort(Rank* first, const std::string& cause) {
  if (aborting_) return;
  aborting_ = cause;
  for (Rank& rank : ranks_) rank.aborts_at = course_.now() + rank.plan.abort_lag;
  if (first != nullptr) first->aborts_at = course_.now();
}

void Job::CheckProgress() {
  if (pressed()) DropHopelessAccepts();
  const Instant all_awake = std::ranges::max_element(ranks_, {}, &Rank::resumes_at)->resumes_at;
  const Duration wait = course_.Waited(all_awake);
  outcome_.longest_wait = std::max(outcome_.longest_wait, wait);
  if (wait < course_.Patience()) return;
  std::string state;
  for (const Rank& rank : ranks_) {
    for (const auto& end : rank.ends) absl::StrAppend(&state, "\n  ", end->Describe());
  }
  ADD_FAILURE() << "the job is stuck at step " << course_.steps() << ":" << state;
  Abort(nullptr, "a job that is stuck");
}

void Job::Audit() {
  for (const Rank& rank : ranks_) {
    for (const auto& end : rank.ends) end->ExpectNoStrayBytes();
    const Duration limit = rank.leaves_with_requests ? kLongestAbort : course_.Patience();
    EXPECT_LT(rank.teardown, mishaps_.has_faults() ? limit : kPrompt) << "rank " << IndexOf(rank);
    outcome_.longest_teardown = std::max(outcome_.longest_teardown, rank.teardown);
  }
  for (const Connection& connection : connections_) {
    const size_t received = connection.receiver->messages_done();
    outcome_.messages_received += received;
    outcome_.received_after_sender_left +=
        received - connection.received_at_leave.value_or(received);
    EXPECT_TRUE(connection.given_up ||
                (connection.sender->finished() && connection.receiver->finished()))
        << "connection " << connection.sender->flow() << " has ended early, without a cause";
  }
  for (const Story& story : stories_) outcome_.flushes += story.flushes;
  EXPECT_EQ(landings_.offence(), "");
}

// Two ranks with different rail counts each warn once, as does a rank whose rail probing times out
// during a pause. A job that finishes with no fault but a pause must log no other warning.
void ExpectNoNeedlessWarning(const std::vector<std::string>& warnings, const Plan& plan) {
  constexpr Duration kLongestSearchForRails = std::chrono::seconds(5);
  const Mishaps& mishaps = plan.mishaps;
  if (mishaps.failure != 0 || mishaps.corruption || !mishaps.outages.empty()) return;
  std::set<std::pair<size_t, size_t>> unequal;
  for (const Flow& flow : plan.flows) {
    if (plan.ranks[flow.from].nics.size() == plan.ranks[flow.to].nics.size()) continue;
    unequal.insert({{flow.from, flow.to}, {flow.to, flow.from}});
  }
  if (mishaps.halt && mishaps.halt->kind != Halt::Kind::kPaused) return;
  size_t most = unequal.size();
  if (mishaps.halt && mishaps.halt->length >= kLongestSearchForRails) most += plan.ranks.size();
  EXPECT_LE(warnings.size(), most);
}

// Counts the fake CUDA driver's objects, and file descriptors, since a dma-buf's could leak.
std::pair<size_t, size_t> OpenObjects() {
  BlockOf(0);
  return {cuda::Driver().OpenObjects(), test::OpenDescriptors()};
}

}  // namespace

Outcome RunJob(const Plan& plan, sim::Dice& dice) {
  // Keeps the plugin loaded, so that each run does not load it again.
  static const auto kLoaded = test::Must(test::Plugin::Load(test::kPluginPath));
  cuda::Driver().Reset({});
  const auto open_before = OpenObjects();
  std::optional<Job> job(std::in_place, plan, dice);
  const Outcome outcome = job->Run();
  job.reset();
  const std::vector<std::string> warnings = test::TakeWarnings();
  EXPECT_EQ(OpenObjects(), open_before);
  if (outcome.ending == Ending::kFinished) ExpectNoNeedlessWarning(warnings, plan);
  if (testing::Test::HasFailure()) {
    ADD_FAILURE() << "The plan:\n"
                  << plan.Describe() << "\nThe warnings:\n"
                  << absl::StrJoin(warnings, "\n");
  }
  return outcome;
}

}  // namespace weft::seeded
