#include "protocols/rma/retry_policy.h"

#include <array>

#include "gtest/gtest.h"

namespace weft {
namespace {

class RetryPolicyTest : public testing::Test {
 protected:
  static constexpr Duration kTimeout = std::chrono::seconds(2);

  // Posts a stripe of the transfer, and reports it lost `seconds` later. Returns whether the
  // retries are exhausted.
  bool Fail(RetryPolicy::Attempts& attempts, int seconds, Duration timeout = kTimeout) {
    attempts.OnUnconfirmed(policy.generation(), now, now);
    now += std::chrono::seconds(seconds);
    return policy.Exhausted(attempts, timeout, now);
  }
  bool FailAnother(int seconds) {
    RetryPolicy::Attempts fresh;
    return Fail(fresh, seconds);
  }

  RetryPolicy policy;
  Instant now = Instant() + std::chrono::hours(1);
};

TEST_F(RetryPolicyTest, OneTransferIsExhaustedAtItsThirdFailureThoughOthersArrive) {
  RetryPolicy::Attempts attempts;
  for (const bool last : {false, false, true}) {
    EXPECT_EQ(Fail(attempts, 5), last);
    policy.OnDelivered();
  }
}

TEST_F(RetryPolicyTest, QuickFailuresAreRetriedUntilTheTimeout) {
  RetryPolicy::Attempts attempts;
  for (int i = 0; i < 100; ++i) EXPECT_FALSE(Fail(attempts, 0));
  EXPECT_FALSE(Fail(attempts, 1));
  EXPECT_FALSE(Fail(attempts, 1, Duration::zero()));
  EXPECT_TRUE(Fail(attempts, 0));
}

TEST_F(RetryPolicyTest, TheFailuresOfDifferentTransfersAddUp) {
  for (const int seconds : {1, 30}) {
    for (const bool last : {false, false, true}) EXPECT_EQ(FailAnother(seconds), last);
    policy.OnDelivered();
  }
}

TEST_F(RetryPolicyTest, ADeliveryOrALongIdlePeriodResetsTheCount) {
  for (int i = 0; i < 5; ++i) {
    EXPECT_FALSE(FailAnother(3));
    policy.OnDelivered();
  }
  for (int i = 0; i < 5; ++i) {
    EXPECT_FALSE(FailAnother(3));
    now += 2 * kTimeout;
  }
}

TEST_F(RetryPolicyTest, StripesLostInOneOutageCountAsOneFailure) {
  std::array<RetryPolicy::Attempts, 8> lost;
  for (RetryPolicy::Attempts& attempts : lost)
    attempts.OnUnconfirmed(policy.generation(), now, now);
  for (RetryPolicy::Attempts& attempts : lost) {
    now += std::chrono::seconds(1);
    EXPECT_FALSE(policy.Exhausted(attempts, kTimeout, now));
  }
}

}  // namespace
}  // namespace weft
