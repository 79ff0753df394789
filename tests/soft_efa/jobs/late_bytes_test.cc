// A NIC goes silent within a message, one end deregisters, and the NIC comes back with the rest of
// the message still in its queue.

#include <algorithm>

#include "tests/soft_efa/jobs/efa_job.h"

namespace weft::test {
namespace {

using driver::Line;

// Takes over half a second at the device's rate.
constexpr size_t kLongMessage = 16 * kMiB;
// Long enough for the rest of the message to arrive, and for any retry by the provider.
constexpr Duration kTimeToLand = milliseconds(1500);

// Fill values: the sender's payload, and what the application writes to a deregistered buffer.
constexpr int kOriginal = 0x11;
constexpr int kReused = 0xee;

void FillWith(End& end, int value) { std::memset(end.address(), value, kLongMessage); }

bool HoldsAny(const End& end, int value) {
  return std::memchr(end.address(), value, kLongMessage) != nullptr;
}

std::unique_ptr<End> Join(TestRank& rank, Line& line, bool sending) {
  auto end = sending ? rank.ConnectOver(line, kLongMessage) : rank.AcceptOver(line, kLongMessage);
  if (sending) FillWith(*end, kOriginal);
  end->Complete(end->Post(0, 0));
  Must(line.Meet());
  return end;
}

// The peer that does not abort. It polls its request until the test tells it to stop.
void Stay(Line& line, bool sending) {
  TestRank rank;
  const auto end = Join(rank, line, sending);
  void* request = end->Post(0, kLongMessage);
  std::optional<Finished> finished;
  while (!line.HasInputWithin(milliseconds(2))) {
    if (!finished) finished = end->Test(request);
  }
  EXPECT_FALSE(HoldsAny(*end, kReused)) << "the peer's buffer was read after its deregMr";
  if (!sending && finished && finished->result == Result::kSuccess) {
    EXPECT_FALSE(HoldsAny(*end, 0)) << "a receive is done without all of its bytes";
  }
  Must(line.Meet());
}

void AbortInMidMessage(bool sending) {
  Remote peer = Remote::Start([sending](Line& line) { Stay(line, !sending); });
  const SoftNic own(getpid(), 0);
  const SoftNic other(peer.child.process(), 0);
  // Counts both NICs, because under sendrecv the receiver's NIC reads the payload.
  const auto bytes_moved = [&] { return own.state().bytes_moved + other.state().bytes_moved; };
  auto rank = std::make_unique<TestRank>();
  auto end = Join(*rank, peer.line, sending);
  void* request = end->Post(0, kLongMessage);
  Eventually([&] { return end->Test(request) || bytes_moved() > 256 * kKiB; });
  own.Silence();
  ASSERT_LT(bytes_moved(), kLongMessage) << "the NIC went silent too late";

  Instant start = Clock::now();
  end->Deregister();
  const Duration time_to_deregister = Clock::now() - start;
  FillWith(*end, kReused);
  own.Restore();
  sleep_for(kTimeToLand);
  EXPECT_FALSE(HoldsAny(*end, kOriginal)) << "bytes have landed after deregMr";
  Must(peer.line.Meet());

  start = Clock::now();
  end.reset();
  rank.reset();
  EXPECT_LT(Seconds(time_to_deregister + (Clock::now() - start)), kTimeToAbort);
  peer.Finish();
}

class LateBytes : public OnEfa {
 protected:
  static void AbortAs(bool sending) {
    InChild([sending] {
      Export(stack().Choose(1));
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
