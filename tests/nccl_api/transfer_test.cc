// Messages between ranks that both behave.

#include <algorithm>
#include <random>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using Transfer = TwoRanks;

// Around each size at which Weft or a provider changes its method.
std::vector<size_t> TellingSizes() {
  std::vector<size_t> sizes = {0, 1, 7, 8, 5 * kMiB + 3};
  for (const size_t edge :
       {size_t{64}, size_t{128}, 4 * kKiB, 8 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  // The largest that a packet of 8 or 16 KiB holds.
  sizes.insert(sizes.end(), {8140, 8141, 16332, 16333});
  return sizes;
}

TEST_F(Transfer, EverySizeArrivesWhicheverSidePostsFirstAndTouchesNothingElse) {
  const Connection connection(alice, bob, 6 * kMiB);
  End& sender = *connection.sender;
  End& receiver = *connection.receiver;
  uint64_t seed = 0;
  for (const size_t size : TellingSizes()) {
    for (const bool send_first : {false, true}) {
      SCOPED_TRACE(testing::Message() << size << (send_first ? ", send first" : ""));
      receiver.Fill(0, 3, 77);
      receiver.Fill(3 + size, 200, 77);
      void* send = send_first ? sender.Send(5, size, ++seed) : nullptr;
      // A shorter send is normal.
      void* receive = receiver.Post(3, size + (send_first ? 100 : 0));
      if (!send_first) send = sender.Send(5, size, ++seed);
      EXPECT_EQ(receiver.Complete(receive), size);
      EXPECT_EQ(sender.Complete(send), size);
      EXPECT_TRUE(receiver.Holds(3, size, seed));
      EXPECT_TRUE(receiver.Holds(0, 3, 77) && receiver.Holds(3 + size, 200, 77));
    }
  }
}

TEST_F(Transfer, ARankThatWasCalledFirstCanSendEverySizeBack) {
  EXPECT_TRUE(Connection(alice, bob, kKiB).Carries(8));
  const Connection back(bob, alice, 6 * kMiB);
  for (const size_t size : TellingSizes()) EXPECT_TRUE(back.Carries(size, size)) << size;
}

TEST_F(Transfer, ARankCanConnectToItself) {
  const Connection connection(alice, alice, 6 * kMiB);
  for (const size_t size : TellingSizes()) EXPECT_TRUE(connection.Carries(size, size)) << size;
}

// Those of sendrecv have 12 bits, and those of rdma 16. About one message in 30 is too large to go
// before its receive is known.
TEST_F(Transfer, MixedMessagesMeetReceivesInOrderPastTheWrapOfTheirNumbers) {
  const uint64_t messages = alice.Properties().max_receives == 1 ? 9000 : 67000;
  constexpr size_t kSlot = 20 * kKiB;
  constexpr size_t kBatch = 32;
  const Connection connection(alice, alice, kSlot * kBatch);
  std::mt19937 random(1);
  for (uint64_t first = 0; first < messages; first += kBatch) {
    std::array<size_t, kBatch> sizes{};
    std::vector<void*> sends;
    std::vector<void*> receives;
    // Near the wrap, it is every other one.
    const size_t one_in = (first + 2 * kBatch) % 4096 < 4 * kBatch ? 2 : 30;
    for (size_t& size : sizes)
      size = random() % one_in == 0 ? kSlot - random() % 99 : random() % 300;
    while (sends.size() + receives.size() < 2 * kBatch) {
      if (const size_t i = sends.size(); i < kBatch && random() % 2 == 0) {
        sends.push_back(connection.sender->Send(i * kSlot, sizes[i], first + i));
      } else if (receives.size() < kBatch) {
        receives.push_back(connection.receiver->Post(receives.size() * kSlot, kSlot));
      }
    }
    // Newest first: testing one request must advance them all.
    for (size_t i = kBatch; i-- != 0;) {
      ASSERT_EQ(connection.receiver->Complete(receives[i]), sizes[i]);
      ASSERT_TRUE(connection.receiver->Holds(i * kSlot, sizes[i], first + i));
      ASSERT_EQ(connection.sender->Complete(sends[i]), sizes[i]);
    }
  }
}

TEST_F(Transfer, ACommHoldsWhatNcclDemandsAndThenPushesBackWithoutAnError) {
  // Too large to be done within its post, which would take no room.
  constexpr size_t kSize = 17 * kKiB;
  constexpr size_t kBeyondAnyLimit = 300;
  for (const bool sending : {true, false}) {
    const Connection connection(alice, bob, kSize);
    End& full = sending ? *connection.sender : *connection.receiver;
    End& other = sending ? *connection.receiver : *connection.sender;
    std::vector<void*> requests;
    for (void* request = nullptr; requests.size() < kBeyondAnyLimit; requests.push_back(request)) {
      Must(full.TryPost(0, kSize, &request));
      if (request == nullptr) break;
    }
    EXPECT_GE(requests.size(), 32 * (sending ? alice.Properties().max_receives : 1));
    EXPECT_LT(requests.size(), kBeyondAnyLimit);
    for (void* request : requests) {
      void* counterpart = other.Post(0, kSize);
      Eventually([&] {
        if (request != nullptr && full.Test(request)) request = nullptr;
        if (counterpart != nullptr && other.Test(counterpart)) counterpart = nullptr;
        return request == nullptr && counterpart == nullptr;
      });
    }
    EXPECT_TRUE(connection.Carries(8));
  }
}

TEST_F(Transfer, TestTakesNullForTheSizes) {
  const Connection connection(alice, bob, kKiB);
  for (void* request : {connection.sender->Send(0, 200, 1), connection.receiver->Post(0, 200)}) {
    Eventually([&] {
      int done = 0;
      Must(alice.plugin().Test(request, &done, nullptr));
      return done == 1;
    });
  }
  EXPECT_TRUE(connection.receiver->Holds(0, 200, 1));
}

TEST_F(Transfer, EachRegistrationOfOnePoolHasItsOwnHandleAndGoesAloneDuringTraffic) {
  const Connection connection(alice, bob, 64 * kKiB);
  End& receiver = *connection.receiver;
  void* receive = receiver.Post(0, 64 * kKiB);
  void* again = nullptr;
  Must(bob.plugin().Register(receiver.comm(), receiver.bytes().data(), receiver.bytes().size(),
                             nccl::kHostMemory, &again));
  EXPECT_NE(again, nullptr);
  EXPECT_NE(again, receiver.memory());
  Must(bob.plugin().Deregister(receiver.comm(), again));
  connection.sender->Complete(connection.sender->Send(0, 64 * kKiB, 5));
  EXPECT_EQ(receiver.Complete(receive), 64 * kKiB);
  EXPECT_TRUE(receiver.Holds(0, 64 * kKiB, 5));
}

TEST_F(Transfer, AnEmptyMessageNeedsNeitherBufferNorHandle) {
  const Connection connection(alice, bob, kKiB);
  void* send = nullptr;
  void* receive = nullptr;
  Must(alice.plugin().Send(connection.sender->comm(), nullptr, 0, nullptr, &send));
  Must(bob.plugin().Receive(connection.receiver->comm(), nullptr, 0, nullptr, &receive));
  EXPECT_EQ(connection.receiver->Complete(receive), 0);
  EXPECT_EQ(connection.sender->Complete(send), 0);
}

}  // namespace
}  // namespace weft::test
