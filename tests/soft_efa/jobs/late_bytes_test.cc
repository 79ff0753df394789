// A NIC goes silent within a message, one end deregisters, and the NIC comes back with the rest of
// the message still in its queue.

#include <algorithm>

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

using driver::BootstrapSocket;

// Takes over half a second at the device's rate.
constexpr size_t kLongMessage = 16 * kMiB;
// Long enough for the rest of the message to arrive, and for any retry by the provider.
constexpr Duration kSettleTime = milliseconds(1500);

// Fill values: the sender's payload, and what the application writes to a deregistered buffer.
constexpr int kOriginal = 0x11;
constexpr int kReused = 0xee;

void FillWith(TestComm& end, int value) { std::memset(end.address(), value, kLongMessage); }

bool HoldsAny(const TestComm& end, int value) {
  return std::memchr(end.address(), value, kLongMessage) != nullptr;
}

std::unique_ptr<TestComm> ConnectAndWarmUp(TestRank& rank, BootstrapSocket& line, bool sending) {
  auto end = sending ? rank.ConnectOver(line, kLongMessage) : rank.AcceptOver(line, kLongMessage);
  if (sending) FillWith(*end, kOriginal);
  end->Complete(end->Post(0, 0));
  Must(line.Barrier());
  return end;
}

// The peer that does not abort. It polls its request until the test tells it to stop.
void RunWaitingPeer(BootstrapSocket& line, bool sending) {
  TestRank rank;
  const auto end = ConnectAndWarmUp(rank, line, sending);
  void* request = end->Post(0, kLongMessage);
  std::optional<RequestResult> finished;
  while (!line.WaitReadable(milliseconds(2))) {
    if (!finished) finished = end->Test(request);
  }
  EXPECT_FALSE(HoldsAny(*end, kReused)) << "the peer's buffer was read after its deregMr";
  if (!sending && finished && finished->result == Result::kSuccess) {
    EXPECT_FALSE(HoldsAny(*end, 0)) << "a receive is done without all of its bytes";
  }
  Must(line.Barrier());
}

void AbortInMidMessage(bool sending) {
  ChildTest peer =
      ChildTest::Start([sending](BootstrapSocket& line) { RunWaitingPeer(line, !sending); });
  const SoftNic own(getpid(), 0);
  const SoftNic other(peer.child.pid(), 0);
  // Counts both NICs, because under sendrecv the receiver's NIC reads the payload.
  const auto bytes_moved = [&] { return own.state().bytes_moved + other.state().bytes_moved; };
  auto rank = std::make_unique<TestRank>();
  auto end = ConnectAndWarmUp(*rank, peer.socket, sending);
  void* request = end->Post(0, kLongMessage);
  Eventually([&] { return end->Test(request) || bytes_moved() > 256 * kKiB; });
  own.Silence();
  ASSERT_LT(bytes_moved(), kLongMessage) << "the NIC went silent too late";

  Instant start = Clock::now();
  end->Deregister();
  const Duration time_to_deregister = Clock::now() - start;
  FillWith(*end, kReused);
  own.Restore();
  sleep_for(kSettleTime);
  EXPECT_FALSE(HoldsAny(*end, kOriginal)) << "bytes have landed after deregMr";
  Must(peer.socket.Barrier());

  start = Clock::now();
  end.reset();
  rank.reset();
  EXPECT_LT(Seconds(time_to_deregister + (Clock::now() - start)), kMaxAbortSeconds);
  peer.Finish();
}

class LateBytes : public OnEfa {
 protected:
  static void AbortAs(bool sending) {
    RunInChild([sending] {
      Export(stack().ToVariables(1));
      AbortInMidMessage(sending);
    });
  }
};

TEST_P(LateBytes, NoneLandsAfterTheReceiverHasDeregistered) { AbortAs(false); }

TEST_P(LateBytes, NoneIsReadAfterTheSenderHasDeregistered) { AbortAs(true); }

INSTANTIATE_TEST_SUITE_P(Efa, LateBytes, testing::ValuesIn(Stacks(Releases::kAll)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
