// Each gets an error and one warning that names the cause, and leaves the plugin usable.

#include <random>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

class BadInput : public TwoRanks {
 protected:
  // What the very first call says.
  Result ConnectOnce(Handle handle, int device = 0) {
    void* comm = &handle;
    const Result result = alice.plugin().Connect(device, &handle, &comm);
    EXPECT_EQ(comm, nullptr);
    return result;
  }

  void TearDown() override {
    EXPECT_TRUE(Connection(alice, bob, kKiB).Carries(100));
    TwoRanks::TearDown();
  }
};

TEST_F(BadInput, AGarbageHandle) {
  std::mt19937 random(1);
  Handle handle{};
  for (int round = 0; round < 100; ++round) {
    EXPECT_EQ(ConnectOnce(handle), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("not from Weft"));
    for (std::byte& byte : handle) byte = static_cast<std::byte>(random());
  }
}

TEST_F(BadInput, AHandleOfAnotherVersionOrWithADamagedAddress) {
  Handle newer = bob.Listen().handle;
  Handle damaged = newer;
  newer[4] = std::byte{9};
  newer[6] = std::byte{7};
  EXPECT_EQ(ConnectOnce(newer), Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("wire versions 7 to 9 and we speak version 1"));
  damaged[46] ^= std::byte{1};
  EXPECT_EQ(ConnectOnce(damaged), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("damaged"));
}

TEST_F(BadInput, AHandleWhoseListenerIsClosed) {
  const Listening listening = bob.Listen();
  Must(bob.plugin().CloseListen(listening.listener));
  void* comm = nullptr;
  EXPECT_EQ(alice.TryConnect(listening.handle, &comm), Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("no longer listens"));
}

TEST_F(BadInput, ASecondConnectOrAcceptOnOneListener) {
  const Listening listening = bob.Listen();
  const auto sender = alice.Connect(listening.handle, kKiB);
  void* comm = nullptr;
  EXPECT_EQ(alice.TryConnect(listening.handle, &comm), Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("already been connected to"));

  Must(bob.plugin().Accept(listening.listener, &comm));
  End receiver(bob.plugin(), comm, false, kKiB);
  EXPECT_EQ(bob.plugin().Accept(listening.listener, &comm), Result::kInvalidUsage);
  EXPECT_EQ(comm, nullptr);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("already accepted"));
  sender->Send(0, 8, 1);
  EXPECT_EQ(receiver.Complete(receiver.Post(0, 8)), 8);
}

TEST_F(BadInput, ADeviceThatDoesNotExist) {
  int count = 0;
  Must(alice.plugin().Devices(&count));
  for (const int device : {-1, count, INT32_MAX, INT32_MIN}) {
    const std::string cause = absl::StrCat("there is no device ", device);
    Listening listening = bob.Listen();
    nccl::Properties<12> properties{};
    EXPECT_EQ(alice.plugin().GetProperties(device, &properties), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(cause.c_str()));
    EXPECT_EQ(ConnectOnce(listening.handle, device), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(cause.c_str()));
    EXPECT_EQ(alice.plugin().Listen(device, &listening.handle, &listening.listener),
              Result::kInvalidArgument);
    EXPECT_EQ(listening.listener, nullptr);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(cause.c_str()));
  }
}

TEST_F(BadInput, ASendLongerThanItsReceiveFailsOnlyThatReceive) {
  const Connection connection(alice, bob, 6 * kMiB);
  End& receiver = *connection.receiver;
  for (const size_t sent : {size_t{2}, size_t{100}, 3 * kKiB, 12 * kKiB, 100 * kKiB, 3 * kMiB}) {
    for (const size_t room : {size_t{0}, sent / 2, sent - 1}) {
      for (const bool send_first : {false, true}) {
        SCOPED_TRACE(testing::Message() << sent << " into " << room << ", " << send_first);
        receiver.Fill(room, sent, 77);
        void* send = send_first ? connection.sender->Send(0, sent, 1) : nullptr;
        // Lets the message arrive, if it can.
        if (send_first) {
          ASSERT_TRUE(Connection(alice, bob, kKiB).Carries(1));
        }
        void* receive = receiver.Post(0, room);
        if (!send_first) send = connection.sender->Send(0, sent, 1);
        ASSERT_EQ(receiver.Await(receive).result, Result::kInvalidUsage);
        EXPECT_EQ(connection.sender->Await(send).result, Result::kSuccess);
        EXPECT_TRUE(receiver.Holds(room, sent, 77));
        ASSERT_TRUE(connection.Carries(sent));
      }
      EXPECT_THAT(
          TakeWarnings(),
          testing::Each(testing::HasSubstr(absl::StrCat("its receive of ", room, " bytes"))));
    }
  }
}

TEST_F(BadInput, ABufferThatIsTooLargeOrOutsideItsRegistration) {
  const Connection connection(alice, bob, 64 * kKiB);
  for (End* end : {connection.sender.get(), connection.receiver.get()}) {
    void* request = nullptr;
    EXPECT_EQ(end->TryPost(1, 64 * kKiB, &request), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("outside the memory"));
    EXPECT_EQ(end->TryPost(0, SIZE_MAX, &request), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("limit of 1 GiB"));
    EXPECT_EQ(request, nullptr);
  }
  EXPECT_TRUE(connection.Carries(64 * kKiB));
}

TEST_F(BadInput, MemoryThatIsNotTheHostsOrNotRegistered) {
  const Connection connection(alice, bob, kKiB);
  End& end = *connection.sender;
  void* memory = &memory;
  EXPECT_EQ(alice.plugin().Register(end.comm(), end.bytes().data(), 8, nccl::kCudaMemory, &memory),
            Result::kInvalidArgument);
  EXPECT_EQ(memory, nullptr);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("only host memory"));
  EXPECT_EQ(alice.plugin().Register(end.comm(), nullptr, 8, nccl::kHostMemory, &memory),
            Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("null address"));
  EXPECT_EQ(alice.plugin().Deregister(end.comm(), &memory), Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("not registered"));
}

TEST_F(BadInput, NullOrTheWrongKindOfComm) {
  const Connection connection(alice, bob, kKiB);
  Plugin& plugin = alice.plugin();
  void* out = nullptr;
  int done = 0;
  const std::array results = {
      plugin.Devices(nullptr),
      plugin.Listen(0, nullptr, &out),
      plugin.Connect(0, nullptr, &out),
      plugin.Accept(nullptr, &out),
      plugin.Register(nullptr, &done, 4, nccl::kHostMemory, &out),
      plugin.Send(nullptr, &done, 4, nullptr, &out),
      plugin.Send(connection.sender->comm(), nullptr, 4, nullptr, &out),
      plugin.Send(connection.sender->comm(), &done, 4, nullptr, nullptr),
      plugin.Send(connection.receiver->comm(), &done, 4, nullptr, &out),
      plugin.Receive(connection.sender->comm(), &done, 4, nullptr, &out),
      plugin.Test(nullptr, &done, nullptr),
  };
  EXPECT_THAT(results, testing::Each(Result::kInvalidArgument));
  EXPECT_EQ(TakeWarnings().size(), results.size());
}

// NCCL does this after a failed set-up, and an error would make it skip its other connections.
TEST_F(BadInput, ReleasingNullSucceeds) {
  Plugin& plugin = alice.plugin();
  EXPECT_THAT((std::array{plugin.CloseSend(nullptr), plugin.CloseReceive(nullptr),
                          plugin.CloseListen(nullptr), plugin.Deregister(nullptr, nullptr)}),
              testing::Each(Result::kSuccess));
}

}  // namespace
}  // namespace weft::test
