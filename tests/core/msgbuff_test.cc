#include "core/msgbuff.h"

#include <atomic>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "core/freelist.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using enum MessageState;
using Receive = std::unique_ptr<int>;
using Arrival = std::unique_ptr<unsigned>;
using Buffer = MsgBuff<Receive, Arrival>;

SequenceNumber Number(int64_t number) { return static_cast<SequenceNumber>(number); }

// Positive values make one kind of payload, and negative ones the other. 0 stands for none.
Buffer::Payload PayloadOf(int value) {
  if (value > 0) return std::make_unique<int>(value);
  return std::make_unique<unsigned>(static_cast<unsigned>(-value));
}

template <typename Variant>
int ValueOf(const std::optional<Variant>& payload) {
  if (!payload) return 0;
  return payload->index() == 0 ? *std::get<0>(*payload) : -static_cast<int>(*std::get<1>(*payload));
}

class Window {
 public:
  explicit Window(size_t size) : buffer(Must(Buffer::Create(size))) {}

  MessageState Insert(int64_t number, int value = 1) {
    return buffer.Insert(Number(number), PayloadOf(value)).prior_state;
  }
  MessageState Complete(int64_t number) { return buffer.Complete(Number(number)).prior_state; }
  MessageState State(int64_t number) { return buffer.Retrieve(Number(number)).prior_state; }
  void InsertAndComplete(int64_t from, int64_t to) {
    for (int64_t number = from; number < to; ++number) {
      ASSERT_EQ(Insert(number), kNotStarted);
      ASSERT_EQ(Complete(number), kInProgress);
    }
  }

  Buffer buffer;
};

TEST(MsgBuff, SlidesOnlyOverConsecutiveCompletions) {
  Window window(4);
  EXPECT_EQ(window.Insert(4), kUnavailable);
  EXPECT_EQ(window.Insert(2), kNotStarted);
  EXPECT_EQ(window.State(0), kNotStarted);
  EXPECT_EQ(window.State(1), kNotStarted);
  EXPECT_EQ(window.Insert(2), kInProgress);
  EXPECT_EQ(window.Complete(2), kInProgress);
  EXPECT_EQ(window.State(2), kCompleted);
  EXPECT_EQ(window.State(4), kUnavailable);
  window.InsertAndComplete(0, 1);
  EXPECT_EQ(window.State(4), kNotStarted);
  EXPECT_EQ(window.State(5), kUnavailable);
  window.InsertAndComplete(1, 2);
  EXPECT_EQ(window.State(6), kNotStarted);
  EXPECT_EQ(window.State(7), kUnavailable);
  EXPECT_EQ(window.Insert(2), kCompleted);
}

TEST(MsgBuff, InsertIntoAnOccupiedSlotReturnsBothPayloads) {
  Window window(4);
  const auto stored = window.buffer.Insert(Number(1), PayloadOf(-5));
  EXPECT_FALSE(stored.returned || stored.current);
  const auto matched = window.buffer.Insert(Number(1), PayloadOf(6));
  EXPECT_EQ(matched.prior_state, kInProgress);
  EXPECT_EQ(ValueOf(matched.current), -5);
  EXPECT_EQ(ValueOf(matched.returned), 6);
}

TEST(MsgBuff, PutAndTakeMoveOneKindOfPayloadAndSayWhenTheyAreWrong) {
  Window window(4);
  EXPECT_TRUE(window.buffer.Put(Number(0), std::make_unique<int>(7)));
  EXPECT_TRUE(window.buffer.Put(Number(1), std::make_unique<unsigned>(8U)));
  EXPECT_FALSE(window.buffer.Put(Number(0), std::make_unique<unsigned>(9U)));
  EXPECT_FALSE(window.buffer.Put(Number(4), std::make_unique<int>(9)));
  EXPECT_THAT(window.buffer.Take<Receive>(Number(0)), testing::Pointee(7));
  EXPECT_EQ(window.buffer.Take<Receive>(Number(0)), nullptr);
  EXPECT_EQ(window.buffer.Take<Receive>(Number(1)), nullptr);
  EXPECT_EQ(window.State(1), kCompleted);
}

TEST(MsgBuff, ReplaceSwapsPayloadAndKind) {
  Window window(4);
  window.Insert(0, 5);
  EXPECT_EQ(ValueOf(window.buffer.Replace(Number(0), PayloadOf(-6)).returned), 5);
  EXPECT_EQ(ValueOf(window.buffer.Retrieve(Number(0)).current), -6);
  EXPECT_EQ(ValueOf(window.buffer.Complete(Number(0)).returned), -6);
}

TEST(MsgBuff, EveryRejectedCallReturnsTheTrueState) {
  Window window(4);
  window.InsertAndComplete(0, 10);
  for (const auto& [number, state] : std::map<int, MessageState>{{5, kUnavailable},
                                                                 {6, kCompleted},
                                                                 {9, kCompleted},
                                                                 {13, kNotStarted},
                                                                 {14, kUnavailable}}) {
    const auto replaced = window.buffer.Replace(Number(number), PayloadOf(3));
    EXPECT_EQ(replaced.prior_state, state) << number;
    EXPECT_EQ(ValueOf(replaced.returned), 3);
    EXPECT_EQ(window.Complete(number), state) << number;
    EXPECT_EQ(window.State(number), state) << number;
  }
}

TEST(MsgBuff, AFreshWindowCallsTheNumbersJustBeforeZeroCompleted) {
  Window window(4);
  EXPECT_EQ(window.State(65532), kCompleted);
  EXPECT_EQ(window.State(65531), kUnavailable);
}

TEST(MsgBuff, AcceptsOnlyPowersOfTwoBelowHalfTheSequenceSpace) {
  for (const size_t size : {0U, 3U, 255U, 32768U, 40000U, 65535U, 65536U}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Buffer::Create(size).status())) << size;
  }
  for (const size_t size : {1U, 2U, 256U, 16384U}) EXPECT_TRUE(Buffer::Create(size).ok()) << size;
  EXPECT_EQ(Window(16384).State(25536), kUnavailable);
}

TEST(MsgBuff, KeepsNumbersApartAcrossTheWrap) {
  Window window(4);
  window.InsertAndComplete(0, 65535);
  window.Insert(65535, 1);
  window.Insert(0, 2);
  EXPECT_EQ(ValueOf(window.buffer.Complete(Number(65535)).returned), 1);
  EXPECT_EQ(ValueOf(window.buffer.Retrieve(Number(0)).current), 2);
}

TEST(MsgBuff, ANullPayloadIsLegal) {
  Window window(1);
  EXPECT_EQ(window.buffer.Insert(Number(0), Arrival()).prior_state, kNotStarted);
  EXPECT_EQ(std::get<Arrival>(Must(window.buffer.Complete(Number(0)).returned)), nullptr);
}

TEST(MsgBuff, OwnsPoolEntriesUntilItIsDestroyed) {
  using Pooled = MsgBuff<Freelist<int>::Handle, Arrival>;
  auto list = Must(Freelist<int>::Create({.initial = 1}));
  {
    auto buffer = Must(Pooled::Create(8));
    EXPECT_EQ(buffer.Insert(Number(7), list.Allocate(42)).prior_state, kNotStarted);
    EXPECT_EQ(ValueOf(buffer.Retrieve(Number(7)).current), 42);
    EXPECT_FALSE(list.Allocate());
  }
  EXPECT_TRUE(list.Allocate());
}

// The reference model: sequence numbers that never wrap, and maps in place of slots.
struct Model {
  MessageState State(int64_t number) const {
    if (number >= tail + size || number < tail - size) return kUnavailable;
    if (number < tail || completed.contains(number)) return kCompleted;
    return payloads.contains(number) ? kInProgress : kNotStarted;
  }
  void Complete(int64_t number) {
    payloads.erase(number);
    completed.insert(number);
    while (completed.erase(tail) != 0) ++tail;
  }

  int64_t size;
  int64_t tail;
  std::map<int64_t, int> payloads;
  std::set<int64_t> completed;
};

void CompareWindowWithModel(uint32_t seed) {
  std::mt19937 random(seed);
  // Close to the wrap, so that most runs cross it.
  Model model{.size = int64_t{1} << (seed % 7), .tail = seed % 2 == 0 ? 65500 : 0};
  Window window(static_cast<size_t>(model.size));
  window.InsertAndComplete(0, model.tail);
  for (int step = 1; step <= 20000; ++step) {
    const int64_t reach = random() % 4 == 0 ? model.size + 2 : 1;
    const int64_t number = model.tail + std::uniform_int_distribution(-reach, reach)(random);
    const MessageState state = model.State(number);
    const int offered = random() % 2 == 0 ? step : -step;
    const int resident = state == kInProgress ? model.payloads[number] : 0;
    const auto agrees = [&](const Buffer::Outcome& outcome, int returned, int borrowed) {
      return outcome.prior_state == state && ValueOf(outcome.returned) == returned &&
             ValueOf(outcome.current) == borrowed;
    };
    if (const auto choice = random() % 6; choice < 2) {
      ASSERT_TRUE(agrees(window.buffer.Insert(Number(number), PayloadOf(offered)),
                         state == kNotStarted ? 0 : offered, resident));
      if (state == kNotStarted) model.payloads[number] = offered;
    } else if (choice < 4) {
      ASSERT_TRUE(agrees(window.buffer.Complete(Number(number)), resident, 0));
      if (state == kInProgress) model.Complete(number);
    } else if (choice == 4) {
      ASSERT_TRUE(agrees(window.buffer.Replace(Number(number), PayloadOf(offered)),
                         state == kInProgress ? resident : offered, 0));
      if (state == kInProgress) model.payloads[number] = offered;
    } else {
      ASSERT_TRUE(agrees(window.buffer.Retrieve(Number(number)), 0, resident));
    }
  }
}

TEST(MsgBuff, AgreesWithAPlainModel) {
  for (uint32_t seed = 0; seed < 28; ++seed) {
    ASSERT_NO_FATAL_FAILURE(CompareWindowWithModel(seed)) << "seed " << seed;
  }
}

TEST(MsgBuff, OfTwoThreadsInsertingOneNumberExactlyOneSeesTheMatch) {
  constexpr int kMessages = 140000;
  Window window(64);
  std::atomic<int> matches = 0;
  // Two threads insert receives and two insert arrivals. Each takes every other sequence number.
  const auto insert_all = [&](int sign, int first) {
    for (int number = first; number < kMessages; number += 2) {
      const auto insert = [&] {
        return window.buffer.Insert(Number(number), PayloadOf(sign * (number + 1)));
      };
      auto outcome = insert();
      for (; outcome.prior_state == kUnavailable; outcome = insert()) std::this_thread::yield();
      if (outcome.prior_state == kNotStarted) continue;
      ASSERT_EQ(ValueOf(outcome.current), -sign * (number + 1));
      ASSERT_EQ(ValueOf(window.buffer.Complete(Number(number)).returned), -sign * (number + 1));
      ++matches;
    }
  };
  {
    const std::array threads = {std::jthread(insert_all, 1, 0), std::jthread(insert_all, 1, 1),
                                std::jthread(insert_all, -1, 0), std::jthread(insert_all, -1, 1)};
  }
  EXPECT_EQ(matches, kMessages);
  EXPECT_EQ(window.State(kMessages + 63), kNotStarted);
}

}  // namespace
}  // namespace weft::test
