// A signal is never visible before its data.

#include <thread>

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

// Each put has its own slot and signal word. On the simulator the puts go over two rails, one of
// them slow, and most steps are delayed.
class Signals : public Pair {
 protected:
  static constexpr size_t kPuts = 96;
  static constexpr size_t kSlot = 48 * kKiB;

  Signals()
      : Pair({{"WEFT_MIN_STRIPE_SIZE", "4096"}}, Simulated() ? std::vector{0, 1} : std::vector{0}) {
    ExpectUsable();
    if (!Simulated()) return;
    sim::Simulator().SetFaults({.delay = 0.7, .longest_delay_polls = 200, .busy = 0.1});
    sim::Simulator().SetRate(1, 400'000'000);
  }

  static size_t SizeOf(size_t put) { return kSlot >> (put * 5 % 13); }
  Local Source(size_t put) {
    Fill(here.bytes().subspan(put * kSlot, SizeOf(put)), put);
    return here.part(put * kSlot, SizeOf(put));
  }
  bool Landed(size_t put) const {
    return Holds(there.bytes().subspan(put * kSlot, SizeOf(put)), put);
  }
  // Calls `check` for each awaited signal word as soon as it is nonzero.
  void Watch(std::vector<size_t> awaited, absl::FunctionRef<void(size_t)> check) {
    Until([&] {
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

  Area& here = Make(*alice, kPuts* kSlot, 0);
  Area& there = Make(*bob, kPuts* kSlot, kRemoteWrite);
  Area& words = Make(*bob, kPuts * 8, kRemoteAtomic);
};

TEST_F(Signals, AWeakOneFollowsItsOwnData) {
  std::vector<size_t> all;
  for (size_t put = 0; put < kPuts; ++put) {
    Must(
        alice->Put(to_bob, Source(put), there.at(put * kSlot), Signal{words.at(8 * put), put + 1}));
    all.push_back(put);
  }
  size_t overtakers = 0;
  Watch(all, [&](size_t put) {
    EXPECT_TRUE(Landed(put)) << put;
    if (put != 0 && words.word(put - 1) == 0) ++overtakers;
  });
  // Without reordering, the test would prove little.
  EXPECT_TRUE(!Simulated() || overtakers != 0);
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
    if (put % 8 == 3) Must(alice->Raise(to_bob, signal));
    if (put % 8 == 7) Must(alice->Put(to_bob, {}, target, signal));
    if (signal.strong) strong.push_back(put);
  }
  Watch(strong, [&](size_t put) {
    for (size_t earlier = 0; earlier <= put; ++earlier) {
      ASSERT_TRUE(Landed(earlier)) << earlier << " before " << put;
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
      Must(alice->Raise(to_bob, signal));
    }
    if (signal.strong) strong.push_back(put);
  }
  Watch(strong, [&](size_t put) {
    for (size_t earlier = 0; earlier < put; ++earlier) {
      ASSERT_NE(words.word(earlier), 0U) << earlier << " before " << put;
    }
  });
}

TEST_F(Signals, OfAPutThatFailsAreWithheldAndSoAreStrongOnesUntilAFlush) {
  Area& gone = Make(*bob, kSlot);
  Must(bob->Deregister(gone.region()));
  for (const size_t size : {size_t{8}, kSlot}) {
    const Signal strong{words.at(8), 1, true};
    const uint64_t before = words.word(1);
    Ending& put = Expect();
    Must(alice->Put(to_bob, here.part(0, size), gone.at(), Signal{words.at()}, put.callback()));
    // A signal behind an emulated put is sent at once, before the target can refuse the put.
    if (size <= kEagerLimit) put.Await(*alice).IgnoreError();
    EXPECT_THAT(
        Do([&](const Callback& done) { return alice->Raise(to_bob, strong, done); }).message(),
        HasSubstr("withheld"));
    EXPECT_EQ(words.word(0), 0U);
    EXPECT_EQ(words.word(1), before);
    EXPECT_THAT(alice->Flush(&to_bob).message(), HasSubstr("stale"));
    Must(Do([&](const Callback& done) { return alice->Raise(to_bob, strong, done); }));
    EXPECT_EQ(words.word(1), before + 1);
  }
  site.TakeWarnings();
}

TEST_F(Signals, ThatWaitBehindAFailedPutStayWithheldWhenAnotherThreadsFlushReturns) {
  if (!Simulated()) GTEST_SKIP() << "only a simulated path can be held up";
  Area& gone = Make(*bob, 8);
  Must(bob->Deregister(gone.region()));
  const auto set_paths = [](sim::PathState state) {
    for (const int nic : {0, 1}) sim::Simulator().SetPath(nic, nic, state);
  };
  set_paths(sim::PathState::kSilent);
  Must(alice->Put(to_bob, here.part(0, 8), gone.at(), Signal{words.at()}));
  std::thread flusher([this] { EXPECT_FALSE(alice->Flush(&to_bob).ok()); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  for (const int nic : {0, 1}) sim::Simulator().SetRate(nic, 20'000'000);
  Ending& signal = Expect();
  Must(alice->Put(to_bob, here.all(), there.at(), {words.at(8), 1, true}, signal.callback()));
  set_paths(sim::PathState::kOpen);
  flusher.join();
  EXPECT_THAT(signal.Await(*alice).message(), HasSubstr("withheld"));
  EXPECT_EQ(words.word(1), 0U);
  site.TakeWarnings();
}

}  // namespace
}  // namespace weft::onesided
