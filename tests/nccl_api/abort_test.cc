// Deregistering and closing with requests in flight, while the peer is alive. End::Close takes the
// buffer away after deregistering, so a late access is a crash.

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using Abort = TwoRanks;

TEST_F(Abort, DeregisteringStopsAPostedReceiveAndItsSenderIsTold) {
  const Connection connection(alice, bob, kKiB);
  connection.receiver->Fill(0, 100, 1);
  void* receive = connection.receiver->Post(0, 100);
  connection.receiver->Deregister();
  EXPECT_NE(connection.receiver->Await(receive).result, Result::kSuccess);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("deregistered"));

  Result result = Result::kSuccess;
  Eventually([&] {
    void* send = nullptr;
    result = connection.sender->TryPost(0, 100, &send);
    if (send != nullptr) result = connection.sender->Await(send).result;
    return result != Result::kSuccess;
  });
  EXPECT_EQ(result, Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("the receiver has closed"));
  EXPECT_TRUE(connection.receiver->Holds(0, 100, 1));
}

TEST_F(Abort, AReceiveFailsWhenItsSenderClosesWithoutSendingIt) {
  const Connection connection(alice, bob, 4 * kMiB);
  connection.sender->Complete(connection.sender->Send(0, 10, 1));
  // Too large for credit, so it is still queued.
  connection.sender->Post(0, 4 * kMiB);
  connection.sender->Close();
  void* first = connection.receiver->Post(0, 10);
  void* second = connection.receiver->Post(10, 3 * kMiB);
  EXPECT_EQ(connection.receiver->Await(second).result, Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("without sending this message"));
  EXPECT_EQ(connection.receiver->Complete(first), 10);
}

TEST_F(Abort, ASendThatWaitsForItsReceiveFailsWhenThePeerFinalizes) {
  auto leaving = std::make_unique<TestRank>();
  const auto sender = alice.Connect(leaving->Listen().handle, 2 * kMiB);
  void* send = sender->Post(0, 2 * kMiB);
  leaving.reset();
  EXPECT_EQ(sender->Await(send).result, Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("send to"));
}

// More messages than tcp keeps unmatched are let go for receives that are then cancelled.
TEST_F(Abort, InMidTransferHarmsNoOtherComm) {
  const Connection bystander(alice, bob, kMiB);
  for (const size_t size : {size_t{200}, 8 * kKiB, 200 * kKiB}) {
    for (const bool receiver_first : {true, false}) {
      const Connection doomed(alice, bob, size);
      void* ignored = nullptr;
      for (int i = 0; i < 100; ++i) Must(doomed.receiver->TryPost(0, size, &ignored));
      ASSERT_TRUE(doomed.sender->Await(doomed.sender->Post(0, size)).result == Result::kSuccess);
      ASSERT_TRUE(bystander.Carries(kMiB));
      if (receiver_first) doomed.receiver->Close();
      for (int i = 0; i < 99; ++i) doomed.sender->TryPost(0, size, &ignored);
      doomed.sender->Close();
      doomed.receiver->Close();
      ASSERT_TRUE(bystander.Carries(kMiB));
    }
  }
  EXPECT_THAT(TakeWarnings(), testing::Each(testing::HasSubstr("the receiver has closed")));
}

}  // namespace
}  // namespace weft::test
