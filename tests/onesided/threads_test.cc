// Many threads on one transport.

#include <thread>

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

class Threads : public Pair {
 protected:
  static constexpr size_t kThreads = 4;
  static constexpr size_t kRounds = 30;
  static constexpr size_t kSize = 32 * kKiB;

  void Work(size_t thread) {
    for (size_t round = 0; round < kRounds; ++round) {
      Peer& peer = Add(*alice, bob->card());
      const size_t size = kSize >> (round % 12);
      const uint64_t name = thread * kRounds + round;
      const Area here(*alice, 2 * size);
      const Area there(*bob, size);
      Fill(here.bytes().first(size), name);
      // Any thread's Progress may run this put's callback.
      Ending put;
      Must(alice->Put(peer, here.part(0, size), there.at(), Signal{counter.at(), 1, true},
                      put.callback()));
      Insist(*alice, [&] { return alice->SendImmediate(peer, 1, BytesOf(name), {}); });
      Eventually([&] {
        alice->Progress();
        bob->Progress();
        return put.came();
      });
      Must(put.status);
      Must(alice->Get(peer, here.part(size, size), there.at()));
      Must(alice->Flush(round % 2 == 0 ? &peer : nullptr));
      EXPECT_TRUE(Holds(here.bytes().last(size), name));
      Must(alice->Deregister(here.region()));
      Must(bob->Deregister(there.region()));
      if (thread == 0) bob->RemovePeer(&Add(*bob, alice->card()));
    }
  }

  Area& counter = Make(*bob, 8);
};

TEST_F(Threads, MakeEveryCallAtOnce) {
  std::array<std::atomic<int>, kThreads * kRounds> arrivals{};
  const auto count = [](void* all, Peer*, Tag, std::span<std::byte> message) {
    std::span<const std::byte> body = message;
    ++static_cast<std::atomic<int>*>(all)[Must(Consume<uint64_t>(body))];
  };
  Must(bob->SetHandler(1, {count, arrivals.data()}));
  std::array<std::thread, kThreads> threads;
  for (size_t i = 0; i < kThreads; ++i) threads[i] = std::thread([this, i] { Work(i); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(counter.word(0), kThreads * kRounds);
  Until([&] { return std::count(arrivals.begin(), arrivals.end(), 0) == 0; });
  EXPECT_EQ(std::count(arrivals.begin(), arrivals.end(), 1), std::ssize(arrivals));
}

}  // namespace
}  // namespace weft::onesided
