// A sender finalizes while sends that it has reported as done cannot reach their receiver.

#include "tests/soft_efa/jobs/cpu_lock.h"
#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

constexpr size_t kMessages = 4;
// Small enough that the send completes locally, before it is delivered.
constexpr size_t kMessageSize = 8;

void SendAndFinalize(driver::BootstrapSocket& receiver, driver::BootstrapSocket& test) {
  {
    TestRank rank;
    const auto end = rank.ConnectOver(receiver, kKiB);
    end->Complete(end->Post(0, 0));
    // Two barriers: before and after the test cuts the receiver off.
    Must(test.Barrier());
    Must(test.Barrier());
    for (size_t i = 0; i < kMessages; ++i) end->Complete(end->Send(0, kMessageSize, i + 1));
    Must(test.Barrier());
  }
  EXPECT_THAT(TakeWarnings(), IsEmpty());
}

void ReceiveAll(driver::BootstrapSocket& sender, driver::BootstrapSocket& test) {
  TestRank rank;
  const auto end = rank.AcceptOver(sender, kKiB);
  end->Complete(end->Post(0, 0));
  Must(test.Barrier());
  Must(test.Barrier());
  for (size_t i = 0; i < kMessages; ++i) {
    EXPECT_EQ(end->Complete(end->Post(0, kMessageSize)), kMessageSize);
    EXPECT_TRUE(end->HasPattern(0, kMessageSize, i + 1));
  }
}

using Delivery = OnEfa;

// 25 s in all, which is within the default of WEFT_PEER_TIMEOUT.
TEST_P(Delivery, OutlastsASilentNicAndThenAStoppedReceiver) {
  auto lock = std::make_unique<CpuLock>();
  auto between = Must(driver::BootstrapSocket::CreatePair(kHangTimeout));
  ChildTest sender = ChildTest::Start([&](driver::BootstrapSocket& test) {
    Export(stack().ToVariables(1));
    SendAndFinalize(between.first, test);
  });
  ChildTest receiver = ChildTest::Start([&](driver::BootstrapSocket& test) {
    Export(stack().ToVariables(1));
    ReceiveAll(between.second, test);
  });
  for (ChildTest* rank : {&sender, &receiver}) Must(rank->socket.Barrier());
  lock.reset();

  const SoftNic nic(receiver.child.pid(), 0);
  nic.Silence();
  receiver.Freeze();
  Must(sender.socket.Barrier());
  Must(sender.socket.Barrier());
  sleep_for(seconds(15));
  nic.Restore();
  sleep_for(seconds(10));
  EXPECT_FALSE(sender.socket.peer_closed())
      << "the sender has left before its peer confirmed the sends";
  receiver.Thaw();
  Must(receiver.socket.Barrier());
  receiver.Finish();
  sender.Finish();
}

// On 1.22 sendrecv injects nothing, so no send is done while the peer's NIC is silent.
std::vector<Stack> StacksWithEarlyDoneSends() {
  std::vector<Stack> stacks = Stacks(Releases::kOldestAndNewest);
  std::erase_if(stacks, [](const Stack& stack) { return stack.Name() == "efa_sendrecv_1_22"; });
  return stacks;
}

INSTANTIATE_TEST_SUITE_P(Efa, Delivery, testing::ValuesIn(StacksWithEarlyDoneSends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
