#pragma once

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
  Stream(TestRank& from, TestRank& to) : connection_(from, to, kDepth * kLarge) {}

  // An error ends the test.
  void Step() {
    TestComm& sender = *connection_.sender;
    TestComm& receiver = *connection_.receiver;
    for (; IsDone(sender, sends_); ++sent_) sender.Fill(OffsetOf(sent_), kLarge, 0);
    for (; IsDone(receiver, receives_); ++received_) {
      EXPECT_TRUE(receiver.HasPattern(OffsetOf(received_), SizeOf(received_), received_ + 1));
      longest_gap_ = std::max(longest_gap_, Clock::now() - std::exchange(latest_, Clock::now()));
    }
    for (size_t i = received_ + receives_.size(); receives_.size() < kDepth; ++i) {
      receives_.push_back(receiver.Post(OffsetOf(i), SizeOf(i)));
    }
    for (size_t i = sent_ + sends_.size(); sends_.size() < kDepth; ++i) {
      sends_.push_back(sender.Send(OffsetOf(i), SizeOf(i), i + 1));
    }
  }

  // Returns the longest gap between messages since the previous call, in seconds.
  double TakeLongestGap() {
    return InSeconds(std::max(std::exchange(longest_gap_, {}), Clock::now() - latest_));
  }

 private:
  static constexpr size_t kDepth = 3;

  static size_t OffsetOf(size_t message) { return message % kDepth * kLarge; }
  static size_t SizeOf(size_t message) { return message % 2 == 0 ? kLarge : kSmall; }
  static bool IsDone(TestComm& end, std::deque<void*>& requests) {
    const auto finished = requests.empty() ? std::nullopt : end.Test(requests.front());
    if (!finished) return false;
    Must(finished->result);
    requests.pop_front();
    return true;
  }

  const Connection connection_;
  std::deque<void*> sends_;
  std::deque<void*> receives_;
  size_t sent_ = 0;
  size_t received_ = 0;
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
