#pragma once

#include <map>
#include <span>
#include <utility>

#include "tests/outage/board.h"
#include "tests/outage/network.h"

namespace weft::test {

using Variables = std::map<std::string, std::string>;

// One rank on each host of a network, each a process of its own, steered and watched from this one.
// A wait that runs out, or a rank that dies unasked, ends the test.
class Job : Pinned {
 public:
  using Where = std::source_location;

  Job(const Network& network, const Variables& variables);
  // For hosts of another kind. Each rank's process calls `enter` first.
  Job(size_t ranks, absl::FunctionRef<void(size_t rank)> enter, const Variables& variables);
  // After a failure, prints what the ranks have logged.
  ~Job();

  Flow& Open(size_t from, size_t to, const Traffic& traffic = {});
  // A flow each way, once messages move in both.
  void Exchange(size_t one, size_t other, const Traffic& traffic = {});
  std::span<Flow> flows() const { return std::span(board_.flows).first(board_.flow_count); }

  // Gives the time that it took.
  Duration Await(std::string_view what, absl::FunctionRef<bool()> condition,
                 Duration limit = kPatience, Where where = Where::current());
  // Until every flow has delivered messages that are not yet posted now, large ones among them.
  void AwaitTraffic(Where where = Where::current());
  // Until a rank has logged `count` warnings with these words. Gives the time of the last.
  Instant AwaitWarning(size_t rank, std::string_view words, size_t count = 1,
                       Where where = Where::current());

  // All so far that contain the words.
  std::vector<std::string> Warnings(size_t rank, std::string_view words = "") const;
  // The longest wait for a message in any flow, since the last look.
  Duration TakeLongestPause();
  // As its peers' warnings have it.
  std::string NameOf(size_t rank) const;
  pid_t ProcessOf(size_t rank) const { return processes_.at(rank); }

  // A rank that rests makes no call into the plugin.
  void Order(size_t rank, Desk::State state);
  void Freeze(size_t rank) { ranks_.at(rank)->Freeze(); }
  void Thaw(size_t rank) { ranks_.at(rank)->Thaw(); }
  void Kill(size_t rank) { std::exchange(ranks_.at(rank), nullptr)->Kill(); }
  // The rank aborts and exits, and its checks count. Gives the time that it spent in the plugin.
  Duration Leave(size_t rank);
  // Every message that was sent must arrive. Then all ranks leave.
  void Finish(Where where = Where::current());

 private:
  // Only turns a hang into a failure.
  static constexpr Duration kPatience = std::chrono::seconds(25);

  std::span<const Desk::Warning> LogOf(size_t rank) const;
  void AwaitHealthy(std::string_view what, absl::FunctionRef<bool()> condition, Where where);

  const Instant start_ = Clock::now();
  const Pages pages_;
  Board& board_;
  // Null once it has gone.
  std::vector<std::unique_ptr<Remote>> ranks_;
  std::vector<pid_t> processes_;
};

inline double Seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace weft::test
