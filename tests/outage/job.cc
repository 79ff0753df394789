#include "tests/outage/job.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "tests/outage/worker.h"

namespace weft::test {
namespace {

constexpr Duration kNap = std::chrono::milliseconds(20);
// More messages than are in flight, and more than lie between two large ones.
constexpr uint64_t kSeveralMessages = 9;

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread so far.
void SetUpEnvironment(const Variables& variables) {
  unsetenv("FI_TCP_IFACE");
  setenv("NCCL_SOCKET_IFNAME", "wire", 1);
  // By default ofi_rxm fills 70 MB of buffers for each endpoint, and dozens start at once.
  setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}
// NOLINTEND(concurrency-mt-unsafe)

std::string Describe(const Flow::Side& side) {
  return absl::StrFormat("rank %d (%d posted, %d done, result %d)", side.rank, side.posted.load(),
                         side.done.load(), static_cast<int>(side.result.load()));
}

}  // namespace

Job::Job(const Network& network, const Variables& variables)
    : Job(network.hosts(), [&](size_t rank) { network.Enter(rank); }, variables) {}

Job::Job(size_t ranks, absl::FunctionRef<void(size_t rank)> enter, const Variables& variables)
    : pages_(Must(Pages::Map(sizeof(Board), Pages::Sharing::kWithChildren))),
      board_(*new (pages_.bytes().data()) Board) {
  for (size_t rank = 0; rank < ranks; ++rank) {
    ranks_.push_back(std::make_unique<Remote>(Remote::Start([&](driver::Line&) {
      enter(rank);
      SetUpEnvironment(variables);
      Work(board_, rank);
    })));
    processes_.push_back(ranks_.back()->child.process());
  }
  for (size_t rank = 0; rank < ranks; ++rank) Order(rank, Desk::State::kWorking);
}

Job::~Job() {
  if (!testing::Test::HasFailure() && std::uncaught_exceptions() == 0) return;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    for (const Desk::Warning& warning : LogOf(rank)) {
      absl::PrintF("%6.2f s, rank %d: %s\n", Seconds(warning.when - start_), rank,
                   warning.text.data());
    }
  }
  for (const Flow& flow : flows()) {
    absl::PrintF("%6.2f s, %s to %s\n", Seconds(Clock::now() - start_), Describe(flow.sender),
                 Describe(flow.receiver));
  }
}

Flow& Job::Open(size_t from, size_t to, const Traffic& traffic) {
  Flow& flow = board_.flows.at(board_.flow_count);
  flow.traffic = traffic;
  flow.sender.rank = from;
  flow.receiver.rank = to;
  flow.Limit(traffic.messages);
  ++board_.flow_count;
  return flow;
}

void Job::Exchange(size_t one, size_t other, const Traffic& traffic) {
  Open(one, other, traffic);
  Open(other, one, traffic);
  AwaitTraffic();
  TakeLongestPause();
}

Duration Job::Await(std::string_view what, absl::FunctionRef<bool()> condition, Duration limit,
                    Where where) {
  const Instant start = Clock::now();
  for (; !condition(); std::this_thread::sleep_for(kNap)) {
    if (std::ranges::any_of(ranks_, [&](auto& rank) {
          const Desk& desk = board_.desks.at(static_cast<size_t>(&rank - ranks_.data()));
          return rank && desk.ordered != Desk::State::kLeaving && rank->line.hung_up();
        })) {
      Must(absl::AbortedError(absl::StrCat("a rank died during the wait for ", what)), where);
    }
    if (Clock::now() - start > limit) {
      Must(absl::DeadlineExceededError(absl::StrCat("waited in vain for ", what)), where);
    }
  }
  return Clock::now() - start;
}

void Job::AwaitHealthy(std::string_view what, absl::FunctionRef<bool()> condition, Where where) {
  const auto failed = [](const Flow& flow) {
    return flow.sender.failed() || flow.receiver.failed();
  };
  Await(
      what, [&] { return std::ranges::any_of(flows(), failed) || condition(); }, kPatience, where);
  if (std::ranges::any_of(flows(), failed)) Must(absl::AbortedError("a comm has failed"), where);
}

void Job::AwaitTraffic(Where where) {
  std::vector<uint64_t> goals;
  for (const Flow& flow : flows()) {
    goals.push_back(std::min(flow.sender.posted + kSeveralMessages, flow.sender.limit.load()));
  }
  for (size_t i = 0; i < goals.size(); ++i) {
    AwaitHealthy("traffic", [&] { return flows()[i].receiver.done >= goals[i]; }, where);
  }
}

Instant Job::AwaitWarning(size_t rank, std::string_view words, size_t count, Where where) {
  Await(words, [&] { return Warnings(rank, words).size() >= count; }, kPatience, where);
  return std::ranges::find_if(LogOf(rank),
                              [&](const Desk::Warning& warning) {
                                return absl::StrContains(warning.text.data(), words) &&
                                       --count == 0;
                              })
      ->when;
}

std::span<const Desk::Warning> Job::LogOf(size_t rank) const {
  const Desk& desk = board_.desks.at(rank);
  return std::span(desk.warnings).first(desk.warning_count);
}

std::vector<std::string> Job::Warnings(size_t rank, std::string_view words) const {
  std::vector<std::string> found;
  for (const Desk::Warning& warning : LogOf(rank)) {
    if (absl::StrContains(warning.text.data(), words)) found.emplace_back(warning.text.data());
  }
  return found;
}

Duration Job::TakeLongestPause() {
  Duration longest{};
  for (Flow& flow : flows()) longest = std::max(longest, flow.longest_pause.exchange({}));
  return longest;
}

std::string Job::NameOf(size_t rank) const {
  return absl::StrCat(Network::HostName(rank), " (process ", ProcessOf(rank), ")");
}

void Job::Order(size_t rank, Desk::State state) {
  Desk& desk = board_.desks.at(rank);
  desk.ordered = state;
  Await("a rank to obey", [&] { return desk.state == state; });
}

Duration Job::Leave(size_t rank) {
  Desk& desk = board_.desks.at(rank);
  desk.ordered = Desk::State::kLeaving;
  Must(Annotate(NameOf(rank), std::exchange(ranks_.at(rank), nullptr)->child.Await(kPatience)));
  return desk.time_to_leave;
}

void Job::Finish(Where where) {
  for (Flow& flow : flows()) {
    // Far enough ahead that neither side has posted it yet.
    flow.Limit(std::min(flow.sender.posted + kSeveralMessages, flow.sender.limit.load()));
  }
  AwaitHealthy(
      "the last messages", [&] { return std::ranges::all_of(flows(), &Flow::drained); }, where);
  for (Desk& desk : board_.desks) desk.ordered = Desk::State::kLeaving;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) Leave(rank);
}

}  // namespace weft::test
