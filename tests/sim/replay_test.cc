// Virtual time, alone and under the built plugin.

#include <mutex>
#include <set>
#include <thread>

#include "core/random.h"
#include "tests/sim/freeze.h"
#include "tests/sim/virtual_time.h"
#include "tests/support/test_rank.h"

namespace weft::sim {
namespace {

using std::chrono::milliseconds;
using std::chrono::minutes;
using test::kKiB;
using testing::HasSubstr;

// Part of this traffic completes only because the progress thread polls.
void ExchangeMessages() {
  test::TestRank alice;
  test::TestRank bob;
  const test::Connection connection(alice, bob, 64 * kKiB);
  for (const size_t size : {size_t{8}, 5 * kKiB, 64 * kKiB}) {
    EXPECT_TRUE(connection.TryTransfer(size, size));
  }
  void* send = connection.sender->Send(0, 64 * kKiB, 7);
  void* receive = connection.receiver->Post(0, 64 * kKiB);
  std::this_thread::sleep_for(milliseconds(1));
  EXPECT_EQ(connection.receiver->Complete(receive), 64 * kKiB);
  EXPECT_EQ(connection.sender->Complete(send), 64 * kKiB);
  EXPECT_TRUE(connection.receiver->HasPattern(0, 64 * kKiB, 7));
}

constexpr RunOptions kWithDelays = {.faults = {.delay = 0.5, .stall = 0.1, .busy = 0.1}};

// Must be the first test, so that it compares a process's first run with a later one.
TEST(Replay, ASeedRepeatsItsTraceThroughThePluginAndNoOtherSeedDoes) {
  std::set<uint64_t> traces;
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    const uint64_t trace = RunSeed(seed, kWithDelays, ExchangeMessages);
    EXPECT_EQ(RunSeed(seed, kWithDelays, ExchangeMessages), trace) << "seed " << seed;
    EXPECT_TRUE(traces.insert(trace).second) << "seed " << seed;
  }
}

TEST(Replay, ThePluginCarriesItsMessagesWhateverTheSeed) {
  ForEachSeed(50, kWithDelays, [](uint64_t) {
    ExchangeMessages();
    EXPECT_THAT(test::TakeWarnings(), testing::IsEmpty());
  });
}

TEST(VirtualTime, ANicDrainsAtItsRate) {
  RunSeed(1, {.faults = kNoFaults}, [] {
    test::TestRank alice;
    test::TestRank bob;
    const test::Connection connection(alice, bob, 1000 * kKiB);
    Simulator().SetRate(0, 10'000 * kKiB);
    const Instant start = Clock::now();
    EXPECT_TRUE(connection.TryTransfer(1000 * kKiB));
    EXPECT_EQ(std::chrono::floor<milliseconds>(Clock::now() - start), milliseconds(100));
  });
}

TEST(VirtualTime, AFrozenRankAnswersNothingUntilItThaws) {
  RunSeed(1, {}, [] {
    test::TestRank alice;
    test::TestRank bob;
    test::ListenResult listening = bob.Listen();
    void* comm = nullptr;
    {
      const Freeze freeze(bob);
      for (int i = 0; i < 10; ++i) {
        test::Must(alice.plugin().Connect(0, &listening.handle, &comm));
        ASSERT_EQ(comm, nullptr);
        std::this_thread::sleep_for(milliseconds(50));
      }
    }
    const auto sender = alice.Connect(listening.handle, kKiB);
    const auto receiver = bob.Accept(listening, kKiB);
  });
}

TEST(VirtualTime, JumpsOverASleepAndEndsWithTheRun) {
  Instant last_virtual;
  RunSeed(1, {}, [&] {
    const Instant start = Clock::now();
    std::this_thread::sleep_for(minutes(50));
    last_virtual = Clock::now();
    EXPECT_EQ(std::chrono::floor<minutes>(last_virtual - start), minutes(50));
  });
  RunSeed(1, {}, [&] { EXPECT_LT(Clock::now(), last_virtual); });
}

TEST(VirtualTime, TheSeedFixesRandomWordsAndTheTurnsOfThreadsThatContend) {
  const auto history = [](uint64_t seed) {
    std::vector<uint64_t> events;
    RunSeed(seed, {}, [&] {
      std::mutex mutex;
      const auto work = [&](uint64_t name) {
        for (int i = 0; i < 20; ++i) {
          std::this_thread::yield();
          const std::lock_guard guard(mutex);
          std::this_thread::yield();
          events.push_back(name);
        }
      };
      std::thread other(work, 1);
      work(0);
      other.join();
      events.push_back(RandomU64());
    });
    return events;
  };
  std::vector<uint64_t> first = history(1);
  std::vector<uint64_t> second = history(2);
  EXPECT_EQ(history(1), first);
  EXPECT_NE(first.back(), second.back());
  first.pop_back();
  second.pop_back();
  EXPECT_NE(first, second);
}

TEST(VirtualTime, AFailureACrashAndAHangEachSayHowToReplay) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto notice = testing::AllOf(HasSubstr("--test_filter=VirtualTime.AFailure"),
                                     HasSubstr("--test_env=SIM_SEED=42"));
  const auto fail = [] {
    RunSeed(42, {}, [] { throw std::runtime_error("a step failed"); });
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  };
  const auto hang = [] {
    for (;;) std::this_thread::sleep_for(minutes(1));
  };
  EXPECT_DEATH(fail(), notice);
  EXPECT_DEATH(RunSeed(42, {}, [] { std::abort(); }), notice);
  EXPECT_DEATH(RunSeed(42, {}, hang), testing::AllOf(notice, HasSubstr("limit of virtual time")));
}

TEST(VirtualTime, ARunEndsOnlyAfterItsDetachedThreads) {
  bool ended = false;
  RunSeed(1, {}, [&] {
    std::thread([&ended] {
      std::this_thread::sleep_for(std::chrono::seconds(40));
      ended = true;
    }).detach();
    EXPECT_FALSE(ended);
  });
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace weft::sim
