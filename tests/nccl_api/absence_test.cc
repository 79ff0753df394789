// A peer in another process that makes no calls, has left, or cannot answer.

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using driver::Line;

// As many messages as one peer's credit covers, small enough for every provider to take them.
constexpr size_t kWithinCredit = 64;
constexpr size_t kSmallSize = 4 * kKiB;

void SendAll(End& sender) {
  for (size_t i = 0; i < kWithinCredit; ++i) sender.Complete(sender.Send(0, kSmallSize, i));
}

void ExpectAll(End& receiver) {
  for (size_t i = 0; i < kWithinCredit; ++i) {
    ASSERT_EQ(receiver.Complete(receiver.Post(0, kSmallSize)), kSmallSize);
    ASSERT_TRUE(receiver.Holds(0, kSmallSize, i));
  }
}

TEST(Absence, AConnectNeedsNoCallFromTheListener) {
  Remote listener = Remote::Start([](Line& parent) {
    TestRank rank;
    const Listening listening = rank.Listen();
    Must(parent.Write(listening.handle));
    Must(parent.Meet());
    ExpectAll(*rank.Accept(listening, kSmallSize));
  });
  TestRank rank;
  const auto sender = rank.ConnectOver(listener.line, kSmallSize);
  SendAll(*sender);
  Must(listener.line.Meet());
  listener.Finish();
}

TEST(Absence, PostedSendsArriveThoughTheirSenderMakesNoFurtherCall) {
  constexpr size_t kLarge = 4 * kMiB;
  Remote sender = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.ConnectOver(parent, 8 * kLarge);
    for (size_t i = 0; i < 8; ++i) end->Send(i * kLarge, kLarge, i);
    Must(parent.Meet());
    Must(parent.Meet());
  });
  TestRank rank;
  const auto receiver = rank.AcceptOver(sender.line, kLarge);
  Must(sender.line.Meet());
  for (size_t i = 0; i < 8; ++i) {
    ASSERT_EQ(receiver->Complete(receiver->Post(0, kLarge)), kLarge);
    EXPECT_TRUE(receiver->Holds(0, kLarge, i));
  }
  Must(sender.line.Meet());
  sender.Finish();
}

enum class Departure {
  kJustExits,
  kClosesOnly,
  kFinalizesOnly,
  kClosesAndFinalizes,
  kClosesWithoutContexts
};

class SenderLeaves : public testing::TestWithParam<Departure> {};

TEST_P(SenderLeaves, AndItsDoneSendsStillArriveBeforeAnyError) {
  const Departure how = GetParam();
  Remote sender = Remote::Start([how](Line& parent) {
    // Static, so that what is not closed is not leaked either.
    static TestRank* const kRank =
        std::make_unique<TestRank>(how == Departure::kClosesWithoutContexts ? 8 : 12).release();
    static End* const kEnd = kRank->ConnectOver(parent, kSmallSize).release();
    SendAll(*kEnd);
    if (how == Departure::kJustExits) return;
    if (how != Departure::kFinalizesOnly) kEnd->Close();
    if (how != Departure::kClosesOnly) Must(kRank->plugin().Finalize());
  });
  TestRank rank;
  const auto receiver = rank.AcceptOver(sender.line, kSmallSize);
  sender.Finish();
  TakeWarnings();

  ExpectAll(*receiver);
  if (how == Departure::kJustExits) return;
  void* beyond = receiver->Post(0, kSmallSize);
  EXPECT_EQ(receiver->Await(beyond).result, Result::kRemoteError);
  EXPECT_EQ(receiver->Await(beyond).result, Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("receive from", "process", "closed"));
}

INSTANTIATE_TEST_SUITE_P(Ways, SenderLeaves,
                         testing::Values(Departure::kJustExits, Departure::kClosesOnly,
                                         Departure::kFinalizesOnly, Departure::kClosesAndFinalizes,
                                         Departure::kClosesWithoutContexts));

// On tcp the last of these are done while their bytes are still in the sender's process or kernel.
TEST(Absence, CloseWaitsForDoneSendsThatAreStillOnTheirWay) {
  constexpr size_t kLarge = 512 * kKiB;
  Remote sender = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.ConnectOver(parent, kLarge);
    for (size_t i = 0; i < 32; ++i) end->Complete(end->Send(0, kLarge, i));
  });
  TestRank rank;
  const auto receiver = rank.AcceptOver(sender.line, 32 * kLarge);
  std::array<void*, 32> receives{};
  for (size_t i = 0; i < 32; ++i) receives[i] = receiver->Post(i * kLarge, kLarge);
  sender.Finish();
  for (size_t i = 0; i < 32; ++i) {
    ASSERT_EQ(receiver->Complete(receives[i]), kLarge);
    EXPECT_TRUE(receiver->Holds(i * kLarge, kLarge, i));
  }
}

TEST(Absence, CloseGivesUpOnAFrozenReceiverAndSaysSo) {
  Remote receiver = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.AcceptOver(parent, kSmallSize);
    Must(parent.Meet());
  });
  TestRank rank;
  const auto sender = rank.ConnectOver(receiver.line, kSmallSize);
  receiver.Freeze();
  TakeWarnings();
  sender->Complete(sender->Send(0, 8, 1));
  sender->Close();
  EXPECT_THAT(TakeWarnings(), OneWarningWith("has not confirmed the last sends within 2s"));
  receiver.Thaw();
  Must(receiver.line.Meet());
  receiver.Finish();
}

TEST(Absence, DeregisteringASendToAFrozenPeerClosesOnlyThatRanksEndpoint) {
  constexpr size_t kHuge = 64 * kMiB;
  Remote receiver = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.AcceptOver(parent, kHuge);
    const std::array receives = {end->Post(0, kHuge), end->Post(0, kHuge)};
    end->Complete(receives[0]);
    Must(parent.Meet());
    Must(parent.Meet());
  });
  TestRank rank;
  TestRank other;
  const Connection bystander(other, other, kSmallSize);
  const Connection sibling(rank, rank, kSmallSize);
  const auto sender = rank.ConnectOver(receiver.line, kHuge);
  // The report that lets the first one go also covers the second.
  sender->Complete(sender->Post(0, 2 * kMiB));
  Must(receiver.line.Meet());
  receiver.Freeze();
  TakeWarnings();

  sender->Post(0, kHuge);
  sender->Close();
  EXPECT_THAT(TakeWarnings(), OneWarningWith("endpoint on", "is closed", "aborted"));
  void* request = nullptr;
  EXPECT_EQ(sibling.sender->TryPost(0, 8, &request), Result::kRemoteError);
  EXPECT_TRUE(bystander.Carries(kSmallSize));
  EXPECT_TRUE(Connection(rank, other, kSmallSize).Carries(kSmallSize));
}

// On shm the receiver fetches the bytes itself, whenever it gets to it.
TEST(Absence, AWriteThatWasGivenUpIsNotReceivedWithLaterBytes) {
  if (!IsSetTo("FI_PROVIDER", "shm") || !IsSetTo("WEFT_PROTOCOL", "rdma")) GTEST_SKIP();
  Remote receiver = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.AcceptOver(parent, kMiB);
    const std::array receives = {end->Post(0, kMiB), end->Post(0, kMiB)};
    end->Complete(receives[0]);
    Must(parent.Meet());
    Must(parent.Meet());
    const Finished second = end->Await(receives[1]);
    EXPECT_TRUE(second.result != Result::kSuccess || end->Holds(0, kMiB, 1));
  });
  TestRank rank;
  const auto sender = rank.ConnectOver(receiver.line, kMiB);
  sender->Complete(sender->Post(0, kMiB));
  Must(receiver.line.Meet());
  receiver.Freeze();
  sender->Test(sender->Send(0, kMiB, 1));
  sender->Deregister();
  sender->Fill(0, kMiB, 2);
  receiver.Thaw();
  Must(receiver.line.Meet());
  receiver.Finish();
}

// tcp corrupts its own lists when a sender dies within a message that has no receive, so a message
// large enough to be cut short must not be sent before its receive.
TEST(Absence, ASenderKilledWithLargeSendsWaitingLeavesItsReceiverUnharmed) {
  std::optional<Remote> sender = Remote::Start([](Line& parent) {
    TestRank rank;
    const auto end = rank.ConnectOver(parent, kMiB);
    std::array<void*, 64> sends{};
    for (void*& send : sends) send = end->Post(0, kMiB);
    EXPECT_FALSE(end->Test(sends[0]));
    Must(parent.Write(!testing::Test::HasFailure()));
    Must(parent.Meet());
  });
  TestRank rank;
  const auto receiver = rank.AcceptOver(sender->line, kMiB);
  EXPECT_TRUE(Must(sender->line.Read<bool>()));
  sender.reset();
  receiver->Post(0, kMiB);
  receiver->Close();
  EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
}

TEST(Absence, AConnectToAnEndpointThatIsGoneTimesOutOnStderrToo) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", "300ms");
  TestRank rank;
  rank.Listen();
  const Handle stale = TestRank().Listen().handle;
  TakeWarnings();
  void* comm = nullptr;
  testing::internal::CaptureStderr();
  EXPECT_NE(rank.TryConnect(stale, &comm), Result::kSuccess);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("Weft: connect failed"));
  EXPECT_EQ(comm, nullptr);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("the peer is lost"));
}

}  // namespace
}  // namespace weft::test
