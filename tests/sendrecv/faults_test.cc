#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using driver::BootstrapSocket;

// So that a stopped receiver's connection takes only part of a burst, and part of a message.
void ShrinkSendBuffers() {
  constexpr int kSize = 4096;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    setsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_SNDBUF, &kSize, sizeof(kSize));
  }
}

TEST(KilledSender, LeavesALateReceiverWithAnErrorAndNoCrash) {
  if (!EnvEquals("FI_PROVIDER", "tcp")) GTEST_SKIP() << "the fault is tcp's";
  static constexpr size_t kSize = 16000;
  static constexpr size_t kBurst = 60;
  ChildTest receiver = ChildTest::Start([](BootstrapSocket& parent) {
    const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
    TestRank rank;
    const ListenResult listening = rank.Listen();
    Must(parent.Write(listening.handle));
    const auto end = rank.Accept(listening, kSize);
    end->Complete(end->Post(0, kSize));
    Must(parent.Barrier());
    Must(parent.Barrier());
    // Meanwhile the progress thread reads what has arrived.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    std::array<void*, kBurst> receives{};
    for (void*& receive : receives) Must(end->TryPost(0, kSize, &receive));
    // tcp got no unexpected message to save, whether or not it would have crashed on this one.
    EXPECT_EQ(end->Await(receives.front()).result, Result::kRemoteError);
  });
  const Handle handle = Must(receiver.socket.Read<Handle>());
  ChildTest sender = ChildTest::Start([&handle](BootstrapSocket& parent) {
    TestRank rank;
    const auto end = rank.Connect(handle, kSize);
    end->Complete(end->Send(0, kSize, 1));
    Must(parent.Barrier());
    ShrinkSendBuffers();
    for (size_t i = 0; i < kBurst; ++i) end->Post(0, kSize);
    Must(parent.Barrier());
    std::this_thread::sleep_for(kHangTimeout);
  });
  Must(receiver.socket.Barrier());
  receiver.Freeze();
  Must(sender.socket.Barrier());
  Must(sender.socket.Barrier());
  sender.Kill();
  receiver.Thaw();
  Must(receiver.socket.Barrier());
  receiver.Finish();
}

// By default shm has the receiver copy the bytes from the sender's buffer, at any later time.
TEST(AbortedSend, IsNotReceivedWithLaterBytes) {
  if (!EnvEquals("FI_PROVIDER", "shm")) GTEST_SKIP() << "the fault is shm's";
  ChildTest receiver = ChildTest::Start([](BootstrapSocket& parent) {
    const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
    TestRank rank;
    const auto end = rank.AcceptOver(parent, 2 * kMiB);
    const std::array receives = {end->Post(0, kMiB), end->Post(kMiB, kMiB)};
    end->Complete(receives[0]);
    Must(parent.Barrier());
    Must(parent.Barrier());
    const RequestResult second = end->Await(receives[1]);
    EXPECT_TRUE(second.result != Result::kSuccess || end->HasPattern(kMiB, kMiB, 1));
  });
  // Runs last, as finalizing warns too.
  const absl::Cleanup forget_warnings = [] { TakeWarnings(); };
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

TEST(Abort, NamesAPeerThatHasNotAckedItsSends) {
  RunInChild([] {
    const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
    ChildTest receiver = ChildTest::Start([](BootstrapSocket& parent) {
      TestRank rank;
      const auto end = rank.AcceptOver(parent, kMiB);
      end->Complete(end->Post(0, 8));
      Must(parent.Barrier());
      Must(parent.Barrier());
    });
    TestRank rank;
    const auto sender = rank.ConnectOver(receiver.socket, kMiB);
    sender->Complete(sender->Send(0, 8, 1));
    Must(receiver.socket.Barrier());
    receiver.Freeze();
    sender->Complete(sender->Send(0, 8, 2));
    sender->Test(sender->Send(0, kMiB, 3));
    sender->Close();
    EXPECT_THAT(TakeWarnings(), OneWarningWith("has not confirmed the last sends"));
    receiver.Thaw();
    Must(receiver.socket.Barrier());
    receiver.Finish();
  });
}

// The stopped receiver's NIC runs out of buffers, so the provider has to send messages again.
TEST(TinySend, ThatIsRepeatedKeepsItsBytes) {
  if (!EnvEquals("FI_PROVIDER", "efa")) GTEST_SKIP() << "the fault is efa's";
  constexpr size_t kSize = 8;
  constexpr size_t kMessages = 60;
  RunInChild([] {
    const ScopedEnv few_buffers("FI_EFA_RX_SIZE", "32");
    ChildTest receiver = ChildTest::Start([](BootstrapSocket& parent) {
      TestRank rank;
      const auto end = rank.AcceptOver(parent, kMessages * kSize);
      end->Complete(end->Post(0, kSize));
      Must(parent.Barrier());
      Must(parent.Barrier());
      for (size_t i = 0; i < kMessages; ++i) {
        end->Complete(end->Post(0, kSize));
        EXPECT_TRUE(end->HasPattern(0, kSize, i + 1)) << "message " << i;
      }
    });
    TestRank rank;
    const auto sender = rank.ConnectOver(receiver.socket, kMessages * kSize);
    sender->Complete(sender->Post(0, kSize));
    Must(receiver.socket.Barrier());
    receiver.Freeze();
    std::vector<void*> unfinished;
    for (size_t i = 0; i < kMessages; ++i) {
      void* request = sender->Send(i * kSize, kSize, i + 1);
      if (sender->Test(request)) {
        sender->Fill(i * kSize, kSize, 0);
      } else {
        unfinished.push_back(request);
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    receiver.Thaw();
    Must(receiver.socket.Barrier());
    for (void* request : unfinished) sender->Complete(request);
    receiver.Finish();
  });
}

TEST(Ll128, IsSafeOnEfaOnlyUnderRdma) {
  if (!EnvEquals("FI_PROVIDER", "efa")) GTEST_SKIP() << "only efa grants any order";
  for (const auto& [protocol, safe] :
       {std::pair("rdma", "safe for LL,LL128,Simple;"), {"sendrecv", "safe for Simple;"}}) {
    const ScopedEnv setting("WEFT_PROTOCOL", protocol);
    const TestRank rank;
    EXPECT_THAT(TakeInfoLogs(), testing::Contains(testing::HasSubstr(safe)));
  }
}

TEST(MemoryHandle, OfAnotherCommunicatorIsRefusedAlsoOnTheFastPath) {
  for (const char* protocol : {"sendrecv", "rdma"}) {
    RunInChild([protocol] {
      const ScopedEnv setting("WEFT_PROTOCOL", protocol);
      TestRank alice;
      TestRank bob;
      // Below 16 KiB, a receive on shm never takes the fast path.
      constexpr size_t kLarge = 32 * kKiB;
      const Connection connection(alice, bob, kLarge);
      const Connection reverse(bob, alice, kLarge);
      const TestComm& bobs = *reverse.sender;
      const TestComm& alices = *reverse.receiver;
      void* request = nullptr;

      for (int i = 0; i < 5; ++i) EXPECT_TRUE(connection.TryTransfer(8));
      EXPECT_EQ(bob.plugin().Receive(connection.receiver->comm(), alices.address(), kLarge,
                                     alices.mhandle(), &request),
                Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("the memory handle of another comm"));

      for (int i = 0; i < 5; ++i) EXPECT_TRUE(connection.TryTransfer(8));
      EXPECT_EQ(alice.plugin().Send(connection.sender->comm(), bobs.address(), 8, bobs.mhandle(),
                                    &request),
                Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("the memory handle of another comm"));
      EXPECT_TRUE(connection.TryTransfer(kLarge));
    });
  }
}

}  // namespace
}  // namespace weft::test
