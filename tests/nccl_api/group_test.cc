// Grouped receives and tags, as far as maxRecvs allows.

#include <algorithm>
#include <random>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

class Groups : public TwoRanks {
 protected:
  const size_t largest = static_cast<size_t>(bob.Properties().max_receives);
};

class GroupsOfSeveral : public Groups {
 protected:
  void SetUp() override {
    Groups::SetUp();
    if (largest == 1) GTEST_SKIP() << "this protocol has groups of one";
  }
};

TEST_F(Groups, OneBeyondMaxRecvsIsRefused) {
  const Connection connection(alice, bob, kKiB);
  void* request = nullptr;
  EXPECT_EQ(connection.receiver->TryPostGroup(std::vector(largest + 1, Place{0, 8, 0}), &request),
            Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("maxRecvs"));
  EXPECT_TRUE(connection.Carries(8));
}

// NCCL's bootstrap tags each message with its step, and starts again from 0.
TEST_F(Groups, ThousandsOfTagsMayComeAndComeAgain) {
  constexpr size_t kLarge = 20 * kKiB;
  const Connection connection(alice, alice, kLarge);
  for (uint64_t i = 0; i < 2100; ++i) {
    const auto tag = static_cast<int>(i % 700) - 5;
    const size_t size = i % 11 == 0 ? kLarge : 40;
    void* send = connection.sender->Send(0, size, i, tag);
    ASSERT_EQ(connection.receiver->Complete(connection.receiver->Post(0, size, tag)), size);
    ASSERT_TRUE(connection.receiver->Holds(0, size, i));
    connection.sender->Complete(send);
  }
}

TEST_F(GroupsOfSeveral, EachTagFillsItsBuffersInOrderHoweverFarAheadItRuns) {
  constexpr size_t kSlot = 48 * kKiB;
  constexpr size_t kGroups = 32;
  const Connection connection(alice, bob, kGroups * largest * kSlot);
  std::mt19937 random(3);
  const auto size_at = [](const Place& place) { return place.offset / kSlot * 7919 % (kSlot / 2); };
  for (const bool sends_first : {true, false}) {
    std::vector<std::vector<Place>> groups(kGroups);
    std::vector<Place> places;
    for (auto& group : groups) {
      // The first round has all 256, and the second has groups of every size.
      const size_t count = sends_first ? largest : 1 + random() % largest;
      while (group.size() < count) {
        group.push_back({places.size() * kSlot, kSlot, static_cast<int>(random() % 6) * 1000});
        places.push_back(group.back());
      }
    }
    std::ranges::stable_sort(places, std::greater(), &Place::tag);
    std::vector<void*> sends;
    std::vector<void*> receives;
    for (const bool sending : {sends_first, !sends_first}) {
      for (size_t i = 0; sending && i < places.size(); ++i) {
        const Place& place = places[i];
        sends.push_back(
            connection.sender->Send(place.offset, size_at(place), place.offset, place.tag));
      }
      for (size_t i = 0; !sending && i < kGroups; ++i) {
        receives.push_back(connection.receiver->PostGroup(groups[i]));
      }
    }
    for (void* send : sends) connection.sender->Complete(send);
    for (size_t i = 0; i < kGroups; ++i) {
      const auto sizes = connection.receiver->CompleteGroup(receives[i], groups[i].size());
      for (size_t j = 0; j < sizes.size(); ++j) {
        ASSERT_EQ(sizes[j], size_at(groups[i][j]));
        ASSERT_TRUE(connection.receiver->Holds(groups[i][j].offset, sizes[j], groups[i][j].offset));
      }
    }
  }
}

TEST_F(GroupsOfSeveral, OneIsDoneOnlyWithItsLastMessage) {
  const Connection connection(alice, bob, kMiB);
  End& sender = *connection.sender;
  End& receiver = *connection.receiver;
  void* group = receiver.PostGroup({{0, 100 * kKiB, 7}, {100 * kKiB, 0, 3}, {200 * kKiB, 64, 5}});
  void* later = receiver.Post(300 * kKiB, 64, 5);
  for (uint64_t seed : {1U, 2U}) sender.Complete(sender.Send(0, 10 * seed, seed, 5));
  sender.Complete(sender.Send(0, 0, 0, 3));
  EXPECT_EQ(receiver.Complete(later), 20);
  int done = 1;
  Must(bob.plugin().Test(group, &done, nullptr));
  EXPECT_EQ(done, 0);
  sender.Complete(sender.Send(0, 90 * kKiB, 3, 7));
  EXPECT_THAT(receiver.CompleteGroup(group, 3), ElementsAre(90 * kKiB, 0, 10));
  EXPECT_TRUE(receiver.Holds(0, 90 * kKiB, 3) && receiver.Holds(200 * kKiB, 10, 1));
}

TEST_F(GroupsOfSeveral, OneWithAMessageThatIsTooLongFailsAlone) {
  const Connection connection(alice, bob, kMiB);
  End& sender = *connection.sender;
  void* group = connection.receiver->PostGroup({{0, 20 * kKiB, 1}, {20 * kKiB, 20 * kKiB, 0}});
  sender.Complete(sender.Post(0, 30 * kKiB, 1));
  sender.Complete(sender.Post(0, 20 * kKiB, 0));
  EXPECT_EQ(connection.receiver->Await(group).result, Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("longer than its receive"));
  EXPECT_TRUE(connection.Carries(kMiB));
}

TEST_F(GroupsOfSeveral, OneThatWaitsForATagHoldsUpNoOther) {
  const Connection connection(alice, alice, kKiB);
  End& receiver = *connection.receiver;
  void* stuck = receiver.PostGroup({{0, 8, 1}, {8, 8, 0}});
  for (uint64_t i = 0; i < 1000; ++i) {
    // The first of these goes to the group, so the sender stays one ahead.
    connection.sender->Complete(connection.sender->Send(0, 8, i));
    if (i == 0) continue;
    ASSERT_EQ(receiver.Complete(receiver.Post(16, 8)), 8);
    ASSERT_TRUE(receiver.Holds(16, 8, i));
  }
  connection.sender->Complete(connection.sender->Send(0, 8, 5000, 1));
  EXPECT_THAT(receiver.CompleteGroup(stuck, 2), ElementsAre(8, 8));
  EXPECT_TRUE(receiver.Holds(0, 8, 5000) && receiver.Holds(8, 8, 0));
}

}  // namespace
}  // namespace weft::test
