// Sends that are posted before their receives.

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

// Five credits, each good for 1000 bytes.
class Credit : public testing::Test {
 protected:
  // Returns whether a request is still pending after later traffic has completed.
  bool StaysPending(TestComm& end, void* request) {
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(unrelated.TryTransfer(2000));
    return !end.Test(request);
  }

  ScopedEnv count{"WEFT_UNEXPECTED_MAX_COUNT", "5"};
  ScopedEnv size{"WEFT_UNEXPECTED_MAX_SIZE", "1000"};
  TestRank alice;
  TestRank bob;
  Connection unrelated{alice, bob, 4 * kKiB};
};

TEST_F(Credit, IsSharedByAllCommsToAPeerAndReturnsWithTheReceives) {
  const Connection first(alice, bob, kKiB);
  const Connection second(alice, bob, kKiB);
  for (int i = 0; i < 5; ++i) first.sender->Complete(first.sender->Post(0, 8));
  void* sixth = second.sender->Post(0, 8);
  EXPECT_TRUE(StaysPending(*second.sender, sixth));

  second.receiver->Complete(second.receiver->Post(0, 8));
  second.sender->Complete(sixth);
  for (int i = 0; i < 5; ++i) first.receiver->Complete(first.receiver->Post(0, 8));
  ASSERT_TRUE(unrelated.TryTransfer(2000));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(second.sender->Complete(second.sender->Post(0, 8)), 8);
}

TEST_F(Credit, DoesNotCoverALargeMessage) {
  const Connection connection(alice, bob, 4 * kKiB);
  void* send = connection.sender->Post(0, 1001);
  EXPECT_TRUE(StaysPending(*connection.sender, send));
  EXPECT_EQ(connection.receiver->Complete(connection.receiver->Post(0, 2000)), 1001);
  EXPECT_EQ(connection.sender->Complete(send), 1001);
}

TEST_F(Credit, ReturnsWhenAReceiverClosesWithMessagesUnread) {
  // Far more than the 64 unexpected messages after which tcp stops reading.
  for (size_t round = 0; round < 40; ++round) {
    const Connection connection(alice, bob, 4 * kKiB);
    // Without all five credits, a send would wait for ever.
    for (size_t i = 0; i < 5; ++i) connection.sender->Complete(connection.sender->Post(0, i * 250));
    (round % 2 == 0 ? connection.sender : connection.receiver)->Close();
    connection.receiver->Close();
    connection.sender->Close();
    for (int i = 0; i < 5; ++i) ASSERT_TRUE(unrelated.TryTransfer(2000));
  }
}

// The receiver defers announcing receives while the sender knows of unused ones. The last
// announcement must still be sent.
TEST_F(Credit, LargeMessagesFillEveryReceiveThatWasPostedAhead) {
  constexpr size_t kSize = 2000;
  const Connection connection(alice, bob, 20 * kSize);
  ASSERT_TRUE(connection.TryTransfer(kSize));
  std::array<void*, 20> receives{};
  for (size_t i = 0; i < receives.size(); ++i) {
    receives[i] = connection.receiver->Post(i * kSize, kSize);
    ASSERT_TRUE(unrelated.TryTransfer(8));
  }
  for (size_t i = 0; i < receives.size(); ++i) {
    connection.sender->Complete(connection.sender->Send(0, kSize, i));
  }
  for (void* receive : receives) EXPECT_EQ(connection.receiver->Complete(receive), kSize);
}

TEST(NoCredit, EveryMessageWaitsForItsReceiveAndArrives) {
  const ScopedEnv none("WEFT_UNEXPECTED_MAX_COUNT", "0");
  TestRank alice;
  TestRank bob;
  const Connection connection(alice, bob, kKiB);
  for (size_t size = 0; size < 300; ++size) ASSERT_TRUE(connection.TryTransfer(size, size));
}

}  // namespace
}  // namespace weft::test
