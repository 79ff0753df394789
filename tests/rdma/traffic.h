#pragma once

#include "cli/check/harness/checked_stream.h"
#include "tests/rdma/rank_faults.h"

// Traffic whose every byte is checked.

namespace weft::test::traffic {

using Routes = std::set<std::pair<int, int>>;

inline constexpr double kMaxFailoverSeconds = 2;
// Large enough to be sent by RDMA write, and striped over two rails.
inline constexpr size_t kLarge = 20 * kKiB;
inline constexpr size_t kSmall = 100;

// Large and small messages in turn, through buffers that are reused at once.
class Stream : NonMovable {
 public:
  Stream(TestRank& from, TestRank& to)
      : connection_(from, to, Plan().buffer_size()),
        sender_(*connection_.sender, Plan()),
        receiver_(*connection_.receiver, Plan()) {}

  // An error ends the test.
  void Step() {
    while (check::RequireOk(sender_.TestOldest())) continue;
    while (check::RequireOk(receiver_.TestOldest())) {
      longest_gap_ = std::max(longest_gap_, Clock::now() - std::exchange(latest_, Clock::now()));
    }
    for (check::CheckedStream* side : {&receiver_, &sender_}) {
      while (side->loop().can_post()) {
        check::Require(check::RequireOk(side->TryPost()), "the plugin returned no request");
      }
    }
  }

  // Returns the longest gap between messages since the previous call, in seconds.
  double TakeLongestGap() {
    return InSeconds(std::max(std::exchange(longest_gap_, {}), Clock::now() - latest_));
  }

 private:
  static check::TrafficPlan Plan() {
    return {.count = check::TrafficPlan::kEndless,
            .size = kLarge,
            .size_of = [](size_t message) { return message % 2 == 0 ? kLarge : kSmall; },
            .depth = 3,
            .guarded = false};
  }

  const Connection connection_;
  check::CheckedStream sender_;
  check::CheckedStream receiver_;
  Instant latest_ = Clock::now();
  Duration longest_gap_{};
};

// Streams that run side by side, and what is logged meanwhile.
class Traffic : NonMovable {
 public:
  Traffic(TestRank& one, TestRank& other) { AddStreams(one, other); }

  // Adds one stream in each direction.
  void AddStreams(TestRank& one, TestRank& other) {
    streams.emplace_back(one, other);
    streams.emplace_back(other, one);
  }

  void RunFor(Duration duration) {
    for (const Instant end = Clock::now() + duration; Clock::now() < end;) Step();
  }

  // Runs until `count` warnings contain `words`, and returns the seconds that this took.
  double RunUntilLogged(std::string_view words, size_t count) {
    return SecondsUntil([&] {
      Step();
      return CountLogged(words) >= count;
    });
  }

  Routes RoutesInUse() {
    const WriteLog log;
    RunFor(milliseconds(400));
    return log.Routes();
  }

  double TakeLongestGap() {
    double gap = 0;
    for (Stream& stream : streams) gap = std::max(gap, stream.TakeLongestGap());
    return gap;
  }

  size_t CountLogged(std::string_view words) const {
    return static_cast<size_t>(std::ranges::count_if(
        warnings, [words](const std::string& text) { return absl::StrContains(text, words); }));
  }

  std::deque<Stream> streams;
  std::vector<std::string> warnings;

 private:
  void Step() {
    for (Stream& stream : streams) stream.Step();
    std::this_thread::sleep_for(milliseconds(20));
    for (std::string& text : TakeWarnings()) warnings.push_back(std::move(text));
  }
};

}  // namespace weft::test::traffic
