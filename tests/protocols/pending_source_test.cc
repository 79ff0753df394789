#include <list>
#include <memory>

#include "gtest/gtest.h"
#include "protocols/control/peer.h"

namespace weft::control {
namespace {

struct FakeSource final : PendingSource {
  using PendingSource::MarkActive;
  using PendingSource::PendingSource;

  void CollectPending(PendingOps& pending, Instant) override {
    ++collections;
    pending += own_ops;
  }
  bool TryMarkIdle() override { return may_go_idle; }

  PendingOps own_ops;
  bool may_go_idle = true;
  int collections = 0;
};

class PendingSourcesTest : public testing::Test {
 protected:
  FakeSource& Add(PendingOps pending) {
    FakeSource& source = sources_.emplace_back(peer_);
    source.own_ops = pending;
    return source;
  }
  PendingOps CollectPending() { return peer_->CollectPending(Instant()); }

  BufferPool pool_;
  const std::shared_ptr<Peer> peer_ =
      std::make_shared<Peer>(WorkerId{1}, Peer::Config{}, PerRail<LocalRail, Epoch>{}, pool_);
  std::list<FakeSource> sources_;
};

TEST_F(PendingSourcesTest, OnlyASourceThatIsMarkedIdleIsSkipped) {
  const FakeSource& idle = Add({});
  const FakeSource& busy = Add({.sends = 2});
  const FakeSource& unsettled = Add({.needs_next_round = true});
  FakeSource& unwilling = Add({});
  unwilling.may_go_idle = false;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(CollectPending().sends, 2U);
  EXPECT_EQ(idle.collections, 1);
  EXPECT_EQ(busy.collections, 3);
  EXPECT_EQ(unsettled.collections, 3);
  EXPECT_EQ(unwilling.collections, 3);
}

TEST_F(PendingSourcesTest, GoingIdleAndWakingDoNotLookLikeProgress) {
  FakeSource& one = Add({.posted = 1, .arrived = 10});
  const FakeSource& other = Add({.posted = 2, .arrived = 20});
  const auto expect_sums = [this] {
    const PendingOps pending = CollectPending();
    EXPECT_EQ(pending.posted, 3U);
    EXPECT_EQ(pending.arrived, 30U);
  };
  expect_sums();
  expect_sums();
  one.MarkActive();
  one.MarkActive();
  expect_sums();
  peer_->pending_sources.MarkAllActive();
  expect_sums();
  expect_sums();
  EXPECT_EQ(one.collections, 3);
  EXPECT_EQ(other.collections, 2);
}

TEST_F(PendingSourcesTest, SourcesCanBeAddedAndRemovedWhileOthersAreIdle) {
  for (uint32_t i = 0; i < 8; ++i) Add({.receives = i % 2, .posted = 1U << i});
  CollectPending();
  sources_.remove_if(
      [](const FakeSource& source) { return (source.own_ops.posted & 0b100101) != 0; });
  Add({.receives = 1, .posted = 1U << 8});
  const PendingOps pending = CollectPending();
  EXPECT_EQ(pending.posted, 0b111011010U);
  EXPECT_EQ(pending.receives, 4U);
  for (const FakeSource& source : sources_) {
    const bool is_new = &source == &sources_.back();
    EXPECT_EQ(source.collections, source.own_ops.receives == 0 || is_new ? 1 : 2);
  }
}

}  // namespace
}  // namespace weft::control
