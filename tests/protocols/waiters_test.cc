#include <list>
#include <memory>

#include "gtest/gtest.h"
#include "protocols/link/peer.h"

namespace weft::link {
namespace {

struct Scripted final : Waiter {
  using Waiter::Waiter;
  using Waiter::Wake;

  void Survey(Wait& wait, Instant) override {
    ++surveys;
    wait += own;
  }
  bool TryDoze() override { return drowsy; }

  Wait own;
  bool drowsy = true;
  int surveys = 0;
};

class WaitersTest : public testing::Test {
 protected:
  Scripted& Add(Wait wait) {
    Scripted& waiter = waiters_.emplace_back(peer_);
    waiter.own = wait;
    return waiter;
  }
  Wait Survey() { return peer_->Survey(Instant()); }

  BufferStock stock_;
  const std::shared_ptr<Peer> peer_ = std::make_shared<Peer>(EndpointId{1}, 1, stock_);
  std::list<Scripted> waiters_;
};

TEST_F(WaitersTest, OnlyOneThatIsIdleAndWillingIsLeftOut) {
  const Scripted& idle = Add({});
  const Scripted& busy = Add({.sends = 2});
  const Scripted& unsettled = Add({.unsettled = true});
  Scripted& unwilling = Add({});
  unwilling.drowsy = false;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Survey().sends, 2U);
  EXPECT_EQ(idle.surveys, 1);
  EXPECT_EQ(busy.surveys, 3);
  EXPECT_EQ(unsettled.surveys, 3);
  EXPECT_EQ(unwilling.surveys, 3);
}

TEST_F(WaitersTest, DozingAndWakingDoNotLookLikeProgress) {
  Scripted& one = Add({.posted = 1, .arrived = 10});
  const Scripted& other = Add({.posted = 2, .arrived = 20});
  const auto expect_sums = [this] {
    const Wait wait = Survey();
    EXPECT_EQ(wait.posted, 3U);
    EXPECT_EQ(wait.arrived, 30U);
  };
  expect_sums();
  expect_sums();
  one.Wake();
  one.Wake();
  expect_sums();
  peer_->waiters.WakeAll();
  expect_sums();
  expect_sums();
  EXPECT_EQ(one.surveys, 3);
  EXPECT_EQ(other.surveys, 2);
}

TEST_F(WaitersTest, TheyComeAndGoAmongThoseThatDoze) {
  for (uint32_t i = 0; i < 8; ++i) Add({.receives = i % 2, .posted = 1U << i});
  Survey();
  waiters_.remove_if([](const Scripted& waiter) { return (waiter.own.posted & 0b100101) != 0; });
  Add({.receives = 1, .posted = 1U << 8});
  const Wait wait = Survey();
  EXPECT_EQ(wait.posted, 0b111011010U);
  EXPECT_EQ(wait.receives, 4U);
  for (const Scripted& waiter : waiters_) {
    const bool is_new = &waiter == &waiters_.back();
    EXPECT_EQ(waiter.surveys, waiter.own.receives == 0 || is_new ? 1 : 2);
  }
}

}  // namespace
}  // namespace weft::link
