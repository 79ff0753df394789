// Messages at the limits of Weft's sequence numbers.

#include <random>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using Transfer = TwoRanks;

// Sequence numbers have 12 bits under sendrecv and 16 under rdma. About one message in 30 is too
// large to be sent before its receive is known.
TEST_F(Transfer, MixedMessagesMatchReceivesInOrderPastTheSequenceNumberWrap) {
  const uint64_t messages = alice.Properties().maxRecvs == 1 ? 9000 : 67000;
  constexpr size_t kSlot = 20 * kKiB;
  constexpr size_t kBatch = 32;
  const Connection connection(alice, alice, kSlot * kBatch);
  std::mt19937 random(1);
  for (uint64_t first = 0; first < messages; first += kBatch) {
    std::array<size_t, kBatch> sizes{};
    std::vector<void*> sends;
    std::vector<void*> receives;
    // Near the wrap, every other message is large.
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
      ASSERT_TRUE(connection.receiver->HasPattern(i * kSlot, sizes[i], first + i));
      ASSERT_EQ(connection.sender->Complete(sends[i]), sizes[i]);
    }
  }
}

}  // namespace
}  // namespace weft::test
