#include "protocols/base/close_budget.h"

#include <chrono>

#include "gtest/gtest.h"

namespace weft {
namespace {

TEST(CloseBudget, ChargesTheTimeInWhichAnyThreadWaits) {
  using std::chrono::milliseconds;
  using std::chrono::seconds;
  CloseBudget budget;
  const Instant start = Instant() + seconds(1000);
  Instant first = start;
  Instant second = start + seconds(1);
  for (Instant now = start; now <= start + seconds(3); now += milliseconds(1)) {
    if (now <= start + seconds(2)) budget.Spend(first, now);
    if (now >= second) budget.Spend(second, now);
  }
  EXPECT_EQ(budget.remaining(), seconds(1));

  Instant third = start + seconds(10);
  budget.Spend(third, third + seconds(2));
  EXPECT_EQ(budget.remaining(), Duration::zero());
  budget.Reset();
  EXPECT_EQ(budget.remaining(), seconds(4));
}

}  // namespace
}  // namespace weft
