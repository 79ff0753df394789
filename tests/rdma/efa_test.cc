// Ways in which the efa provider would abort the process.

#include "tests/rdma/rank_faults.h"

namespace weft::test {
namespace {

TEST(Efa, AFailedPacketOfItsOwnIsLoggedAndTheJobGoesOn) {
  if (!SimModelName().starts_with("efa")) GTEST_SKIP() << "only efa has such packets";
  Simulate([] {
    Host alice{0};
    Host bob{2};
    const Connection connection(alice, bob, kKiB);
    Simulator().FailInternalPacket(2);
    LetSettle();
    EXPECT_THAT(TakeWarnings(), OneWarningWith(NameOfNic(2), "the provider's own traffic failed"));
    EXPECT_TRUE(connection.TryTransfer(kKiB));
  });
}

TEST(Efa, AloneKeepsTheAddressOfAPeerThatHasLeft) {
  SimulateEachProtocol([] {
    Host alice{0};
    {
      Host bob{2};
      EXPECT_TRUE(Connection(alice, bob, kKiB).TryTransfer(kKiB));
    }
    LetSettle();
    EXPECT_EQ(Simulator().CountersOf(0).addresses_removed == 0,
              SimModelName() == "efa" || SimModelName() == "efa-emulated");
  });
}

}  // namespace
}  // namespace weft::test
