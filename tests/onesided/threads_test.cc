// Many threads on one transport.

#include <thread>

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

class Threads : public TransportPair {
 protected:
  static constexpr size_t kThreads = 4;
  static constexpr size_t kRounds = 30;
  static constexpr size_t kSize = 32 * kKiB;

  void RunThread(size_t thread) {
    for (size_t round = 0; round < kRounds; ++round) {
      Peer& peer = AddPeer(*alice, bob->worker_address());
      const size_t size = kSize >> (round % 12);
      const uint64_t seed = thread * kRounds + round;
      const TestRegion here(*alice, 2 * size);
      const TestRegion there(*bob, size);
      FillPattern(here.bytes().first(size), seed);
      // Any thread's Progress may run this put's callback.
      CompletionRecord put;
      Must(alice->Put(peer, here.part(0, size), there.at(), Signal{counter.at(), 1, true},
                      put.callback()));
      RetryWhileBusy(*alice, [&] { return alice->SendImmediate(peer, 1, BytesOf(seed), {}); });
      Eventually([&] {
        alice->Progress();
        bob->Progress();
        return put.completed();
      });
      Must(put.status);
      Must(alice->Get(peer, here.part(size, size), there.at()));
      Must(alice->Flush(round % 2 == 0 ? &peer : nullptr));
      EXPECT_TRUE(MatchesPattern(here.bytes().last(size), seed));
      Must(alice->Deregister(here.region()));
      Must(bob->Deregister(there.region()));
      if (thread == 0) bob->RemovePeer(&AddPeer(*bob, alice->worker_address()));
    }
  }

  TestRegion& counter = MakeRegion(*bob, 8);
};

TEST_F(Threads, MakeEveryCallAtOnce) {
  std::array<std::atomic<int>, kThreads * kRounds> arrivals{};
  const auto count = [](void* all, Peer*, Tag, std::span<std::byte> message) {
    std::span<const std::byte> body = message;
    ++static_cast<std::atomic<int>*>(all)[Must(ReadPod<uint64_t>(body))];
  };
  Must(bob->SetHandler(1, {count, arrivals.data()}));
  std::array<std::thread, kThreads> threads;
  for (size_t i = 0; i < kThreads; ++i) threads[i] = std::thread([this, i] { RunThread(i); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(counter.word(0), kThreads * kRounds);
  ProgressUntil([&] { return std::count(arrivals.begin(), arrivals.end(), 0) == 0; });
  EXPECT_EQ(std::count(arrivals.begin(), arrivals.end(), 1), std::ssize(arrivals));
}

}  // namespace
}  // namespace weft::onesided
