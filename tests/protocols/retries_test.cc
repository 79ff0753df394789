#include "protocols/retries.h"

#include <array>

#include "gtest/gtest.h"

namespace weft {
namespace {

class Failing : public testing::Test {
 protected:
  static constexpr Duration kLimit = std::chrono::seconds(2);

  // Posts a stripe of the transfer, and reports it lost `seconds` later. Returns whether the
  // retries are exhausted.
  bool Fail(Retries::Attempts& attempts, int seconds, Duration limit = kLimit) {
    attempts.NoteDoubt(retries.turn(), now, now);
    now += std::chrono::seconds(seconds);
    return retries.RunOut(attempts, limit, now);
  }
  bool FailAnother(int seconds) {
    Retries::Attempts fresh;
    return Fail(fresh, seconds);
  }

  Retries retries;
  Instant now = Instant() + std::chrono::hours(1);
};

TEST_F(Failing, OneTransferIsGivenUpAtItsThirdFailureThoughOthersArrive) {
  Retries::Attempts attempts;
  for (const bool last : {false, false, true}) {
    EXPECT_EQ(Fail(attempts, 5), last);
    retries.OnDelivered();
  }
}

TEST_F(Failing, QuickFailuresAreBorneUntilTheLimit) {
  Retries::Attempts attempts;
  for (int i = 0; i < 100; ++i) EXPECT_FALSE(Fail(attempts, 0));
  EXPECT_FALSE(Fail(attempts, 1));
  EXPECT_FALSE(Fail(attempts, 1, Duration::zero()));
  EXPECT_TRUE(Fail(attempts, 0));
}

TEST_F(Failing, TheFailuresOfDifferentTransfersAddUp) {
  for (const int seconds : {1, 30}) {
    for (const bool last : {false, false, true}) EXPECT_EQ(FailAnother(seconds), last);
    retries.OnDelivered();
  }
}

TEST_F(Failing, ADeliveryOrALongLullStartsTheCountAnew) {
  for (int i = 0; i < 5; ++i) {
    EXPECT_FALSE(FailAnother(3));
    retries.OnDelivered();
  }
  for (int i = 0; i < 5; ++i) {
    EXPECT_FALSE(FailAnother(3));
    now += 2 * kLimit;
  }
}

TEST_F(Failing, AllThatOneOutageTookCountAsOneFailure) {
  std::array<Retries::Attempts, 8> lost;
  for (Retries::Attempts& attempts : lost) attempts.NoteDoubt(retries.turn(), now, now);
  for (Retries::Attempts& attempts : lost) {
    now += std::chrono::seconds(1);
    EXPECT_FALSE(retries.RunOut(attempts, kLimit, now));
  }
}

}  // namespace
}  // namespace weft
