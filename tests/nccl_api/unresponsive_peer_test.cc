// A peer in another process that makes no calls, has left, or cannot answer.

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using driver::BootstrapSocket;

// On shm the receiver copies the bytes from the sender's buffer itself, at any later time.
TEST(UnresponsivePeer, AnAbortedWriteIsNotReceivedWithLaterBytes) {
  if (!EnvEquals("FI_PROVIDER", "shm") || !EnvEquals("WEFT_PROTOCOL", "rdma")) GTEST_SKIP();
  ChildTest receiver = ChildTest::Start([](BootstrapSocket& parent) {
    TestRank rank;
    const auto end = rank.AcceptOver(parent, kMiB);
    const std::array receives = {end->Post(0, kMiB), end->Post(0, kMiB)};
    end->Complete(receives[0]);
    Must(parent.Barrier());
    Must(parent.Barrier());
    const RequestResult second = end->Await(receives[1]);
    EXPECT_TRUE(second.result != Result::kSuccess || end->HasPattern(0, kMiB, 1));
  });
  TestRank rank;
  const auto sender = rank.ConnectOver(receiver.socket, kMiB);
  sender->Complete(sender->Post(0, kMiB));
  Must(receiver.socket.Barrier());
  receiver.Freeze();
  sender->Test(sender->Send(0, kMiB, 1));
  sender->Deregister();
  sender->Fill(0, kMiB, 2);
  receiver.Thaw();
  Must(receiver.socket.Barrier());
  receiver.Finish();
}

TEST(UnresponsivePeer, AConnectToAnEndpointThatIsGoneTimesOutOnStderrToo) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "300ms");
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
