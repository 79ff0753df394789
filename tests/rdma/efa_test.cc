// Ways in which the efa provider would abort the process.

#include "tests/rdma/ordeal.h"

namespace weft::test {
namespace {

TEST(Efa, AFailedPacketOfItsOwnIsLoggedAndTheJobGoesOn) {
  if (!Personality().starts_with("efa")) GTEST_SKIP() << "only efa has such packets";
  Simulate([] {
    Host alice{0};
    Host bob{2};
    const Connection connection(alice, bob, kKiB);
    Simulator().FailOwnPacket(2);
    LetSettle();
    EXPECT_THAT(TakeWarnings(), OneWarningWith(NameOfNic(2), "the provider's own traffic failed"));
    EXPECT_TRUE(connection.Carries(kKiB));
  });
}

TEST(Efa, AloneKeepsTheAddressOfAPeerThatHasLeft) {
  SimulateEachProtocol([] {
    Host alice{0};
    {
      Host bob{2};
      EXPECT_TRUE(Connection(alice, bob, kKiB).Carries(kKiB));
    }
    LetSettle();
    EXPECT_EQ(Simulator().CountersOf(0).addresses_removed == 0,
              Personality() == "efa" || Personality() == "efa-emulated");
  });
}

}  // namespace
}  // namespace weft::test
