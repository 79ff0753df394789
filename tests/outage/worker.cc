#include "tests/outage/worker.h"

#include <deque>
#include <thread>

#include "tests/outage/flow_end.h"

namespace weft::test {
namespace {

// NCCL would spin, but dozens of ranks share the machine.
constexpr Duration kWorkersNap = std::chrono::milliseconds(5);

void PublishWarnings(Desk& desk) {
  for (const std::string& text : TakeWarnings()) {
    Desk::Warning& warning = desk.warnings.at(desk.warning_count);
    warning.when = Clock::now();
    text.copy(warning.text.data(), warning.text.size() - 1);
    ++desk.warning_count;
  }
}

}  // namespace

void Work(Board& board, size_t rank) {
  Desk& desk = board.desks.at(rank);
  auto plugin = std::make_unique<TestRank>();
  std::deque<FlowEnd> ends;
  for (size_t known = 0; desk.state != Desk::State::kLeaving;
       std::this_thread::sleep_for(kWorkersNap)) {
    desk.state = desk.ordered.load();
    if (desk.state == Desk::State::kWorking) {
      for (; known < board.flow_count; ++known) {
        Flow& flow = board.flows[known];
        if (flow.sender.rank == rank) ends.emplace_back(*plugin, flow, true);
        if (flow.receiver.rank == rank) ends.emplace_back(*plugin, flow, false);
      }
      for (FlowEnd& end : ends) end.Step();
    }
    PublishWarnings(desk);
  }
  const Instant start = Clock::now();
  ends.clear();
  plugin.reset();
  desk.time_to_leave = Clock::now() - start;
  PublishWarnings(desk);
}

}  // namespace weft::test
