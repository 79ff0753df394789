// A signal is never visible before its data.

#include <thread>

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

// Each put has its own slot and signal word. On the simulator the puts go over two rails, one of
// them slow, and most steps are delayed.
class Signals : public TransportPair {
 protected:
  static constexpr size_t kPuts = 96;
  static constexpr size_t kSlot = 48 * kKiB;

  Signals()
      : TransportPair({{"WEFT_MIN_STRIPE_SIZE", "4096"}},
                      IsSimulated() ? std::vector{0, 1} : std::vector{0}) {
    ExpectUsable();
    if (!IsSimulated()) return;
    sim::Simulator().SetFaults({.delay = 0.7, .max_delay_polls = 200, .busy = 0.1});
    sim::Simulator().SetRate(1, 400'000'000);
  }

  static size_t SizeOf(size_t put) { return kSlot >> (put * 5 % 13); }
  Local Source(size_t put) {
    FillPattern(here.bytes().subspan(put * kSlot, SizeOf(put)), put);
    return here.part(put * kSlot, SizeOf(put));
  }
  bool HasLanded(size_t put) const {
    return MatchesPattern(there.bytes().subspan(put * kSlot, SizeOf(put)), put);
  }
  // Calls `check` for each awaited signal word as soon as it is nonzero.
  void AwaitSignals(std::vector<size_t> awaited, absl::FunctionRef<void(size_t)> check) {
    ProgressUntil([&] {
      std::erase_if(awaited, [&](size_t put) {
        if (words.word(put) == 0) return false;
        check(put);
        EXPECT_EQ(words.word(put), put + 1);
        return true;
      });
      return awaited.empty();
    });
    Must(alice->Flush());
  }

  TestRegion& here = MakeRegion(*alice, kPuts* kSlot, 0);
  TestRegion& there = MakeRegion(*bob, kPuts* kSlot, kRemoteWrite);
  TestRegion& words = MakeRegion(*bob, kPuts * 8, kRemoteAtomic);
};

TEST_F(Signals, AWeakOneFollowsItsOwnData) {
  std::vector<size_t> all;
  for (size_t put = 0; put < kPuts; ++put) {
    Must(
        alice->Put(to_bob, Source(put), there.at(put * kSlot), Signal{words.at(8 * put), put + 1}));
    all.push_back(put);
  }
  size_t overtakers = 0;
  AwaitSignals(all, [&](size_t put) {
    EXPECT_TRUE(HasLanded(put)) << put;
    if (put != 0 && words.word(put - 1) == 0) ++overtakers;
  });
  // Without reordering, the test would prove little.
  EXPECT_TRUE(!IsSimulated() || overtakers != 0);
}

TEST_F(Signals, AStrongOneFollowsAllEarlierPuts) {
  std::vector<size_t> strong;
  for (size_t put = 0; put < kPuts; ++put) {
    const Remote target = there.at(put * kSlot);
    const Signal signal{words.at(8 * put), put + 1, put % 4 >= 2};
    if (put % 4 == 1 || put % 4 == 2) {
      Must(alice->Put(to_bob, Source(put), target, signal));
    } else {
      Must(alice->Put(to_bob, Source(put), target));
    }
    if (put % 8 == 3) Must(alice->PostSignal(to_bob, signal));
    if (put % 8 == 7) Must(alice->Put(to_bob, {}, target, signal));
    if (signal.strong) strong.push_back(put);
  }
  AwaitSignals(strong, [&](size_t put) {
    for (size_t earlier = 0; earlier <= put; ++earlier) {
      ASSERT_TRUE(HasLanded(earlier)) << earlier << " before " << put;
    }
  });
}

TEST_F(Signals, AStrongOneFollowsAllEarlierSignals) {
  std::vector<size_t> strong;
  for (size_t put = 0; put < kPuts; ++put) {
    const Signal signal{words.at(8 * put), put + 1, put % 4 >= 2};
    if (put % 8 == 0) {
      Must(alice->Put(to_bob, Source(put), there.at(put * kSlot), signal));
    } else {
      Must(alice->PostSignal(to_bob, signal));
    }
    if (signal.strong) strong.push_back(put);
  }
  AwaitSignals(strong, [&](size_t put) {
    for (size_t earlier = 0; earlier < put; ++earlier) {
      ASSERT_NE(words.word(earlier), 0U) << earlier << " before " << put;
    }
  });
}

TEST_F(Signals, OfAPutThatFailsAreWithheldAndSoAreStrongOnesUntilAFlush) {
  TestRegion& gone = MakeRegion(*bob, kSlot);
  Must(bob->Deregister(gone.region()));
  for (const size_t size : {size_t{8}, kSlot}) {
    const Signal strong{words.at(8), 1, true};
    const uint64_t before = words.word(1);
    CompletionRecord& put = NewCompletion();
    Must(alice->Put(to_bob, here.part(0, size), gone.at(), Signal{words.at()}, put.callback()));
    // A signal behind an emulated put is sent at once, before the target can refuse the put.
    if (size <= kEagerLimit) put.Await(*alice).IgnoreError();
    EXPECT_THAT(RunToCompletion([&](const Callback& done) {
                  return alice->PostSignal(to_bob, strong, done);
                }).message(),
                HasSubstr("withheld"));
    EXPECT_EQ(words.word(0), 0U);
    EXPECT_EQ(words.word(1), before);
    EXPECT_THAT(alice->Flush(&to_bob).message(), HasSubstr("stale"));
    Must(RunToCompletion(
        [&](const Callback& done) { return alice->PostSignal(to_bob, strong, done); }));
    EXPECT_EQ(words.word(1), before + 1);
  }
  runtime.TakeWarnings();
}

TEST_F(Signals, ThatWaitBehindAFailedPutStayWithheldWhenAnotherThreadsFlushReturns) {
  if (!IsSimulated()) GTEST_SKIP() << "only a simulated path can be held up";
  TestRegion& gone = MakeRegion(*bob, 8);
  Must(bob->Deregister(gone.region()));
  const auto set_paths = [](sim::PathState state) {
    for (const int nic : {0, 1}) sim::Simulator().SetPath(nic, nic, state);
  };
  set_paths(sim::PathState::kSilent);
  Must(alice->Put(to_bob, here.part(0, 8), gone.at(), Signal{words.at()}));
  std::thread flusher([this] { EXPECT_FALSE(alice->Flush(&to_bob).ok()); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  for (const int nic : {0, 1}) sim::Simulator().SetRate(nic, 20'000'000);
  CompletionRecord& signal = NewCompletion();
  Must(alice->Put(to_bob, here.all(), there.at(), {words.at(8), 1, true}, signal.callback()));
  set_paths(sim::PathState::kOpen);
  flusher.join();
  EXPECT_THAT(signal.Await(*alice).message(), HasSubstr("withheld"));
  EXPECT_EQ(words.word(1), 0U);
  runtime.TakeWarnings();
}

}  // namespace
}  // namespace weft::onesided
