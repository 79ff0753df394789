// NCCL's abort at every stage and with every peer fault, under both protocols. TestComm::Close
// makes the buffer inaccessible after deregistering, so a late access crashes.

#include <list>

#include "tests/rdma/rank_faults.h"

namespace weft::test {
namespace {

constexpr double kAbortLimitSeconds = 5;
constexpr size_t kAbortedSize = 64 * kKiB;

enum class Stage {
  kConnectCalled,
  kHelloAckSent,
  kUnaccepted,
  kIdle,
  kPosted,
  kSendUnacked,
  kMidTransfer
};

// One rank's part in a connection.
struct AbortingSide {
  explicit AbortingSide(int own_nic) : nic(own_nic) { rank.UseDevices({nic}); }

  const int nic;
  std::unique_ptr<TestRank> owner = std::make_unique<TestRank>();
  TestRank& rank = *owner;
  std::unique_ptr<TestComm> end;
  void* request = nullptr;
};

// Advances a connection to `stage`. In the stages with one pending request, `aborting` posts it.
void AdvanceTo(Stage stage, AbortingSide& from, AbortingSide& to, AbortingSide& aborting) {
  ListenResult listening = to.rank.Listen();
  if (stage <= Stage::kHelloAckSent) {
    void* comm = nullptr;
    do {
      Must(from.rank.plugin().Connect(from.nic, &listening.handle, &comm));
      if (stage == Stage::kConnectCalled) return;
      Must(to.rank.plugin().Accept(listening.listener, &comm));
    } while (Simulator().CountersOf(to.nic).sends == 0);
    return;
  }
  from.end = from.rank.Connect(listening.handle, kAbortedSize);
  if (stage == Stage::kUnaccepted) return;
  to.end = to.rank.Accept(listening, kAbortedSize);
  if (stage == Stage::kSendUnacked) from.end->Complete(from.end->Post(0, 8));
  if (stage == Stage::kPosted || stage == Stage::kSendUnacked) {
    aborting.request = aborting.end->Post(0, kAbortedSize);
  }
  if (stage != Stage::kMidTransfer) return;
  Simulator().SetRate(from.nic, 10 * kAbortedSize);
  to.request = to.end->Post(0, kAbortedSize);
  from.request = from.end->Post(0, kAbortedSize);
  std::this_thread::sleep_for(milliseconds(20));
  Simulator().SetRate(from.nic, 0);
}

// The transfer that was in flight may still succeed, but no later one may.
void ExpectAnError(AbortingSide& side) {
  if (side.end == nullptr) return;
  if (side.request != nullptr && AwaitResult(*side.end, side.request) == Result::kRemoteError)
    return;
  Result result = Result::kSuccess;
  for (int i = 0; i < 2 && result == Result::kSuccess; ++i) {
    result = side.end->TryPost(0, kAbortedSize, &side.request);
    if (side.request != nullptr) result = AwaitResult(*side.end, side.request);
  }
  EXPECT_EQ(result, Result::kRemoteError);
}

void AbortAt(Stage stage, RankFault fault, bool sending) {
  AbortingSide alice(0);
  AbortingSide bob(2);
  // Another communicator, on the same NIC.
  Host same_nic({0});
  Host carol({4});
  const Connection unrelated(same_nic, carol, kAbortedSize);
  Connection sibling(alice.rank, carol, kAbortedSize);
  AdvanceTo(stage, sending ? alice : bob, sending ? bob : alice, alice);
  {
    const ScopedRankFault scoped_fault(bob.rank, fault);
    const Instant start = Clock::now();
    if (alice.end != nullptr) alice.end->Close();
    if (fault == RankFault::kNone) {
      EXPECT_TRUE(sibling.TryTransfer(kAbortedSize));
    }
    sibling.sender->Close();
    alice.owner.reset();
    EXPECT_LT(InSeconds(Clock::now() - start),
              fault == RankFault::kNone ? 0.5 : kAbortLimitSeconds);
    EXPECT_TRUE(unrelated.TryTransfer(kAbortedSize));
  }
  if (fault != RankFault::kKilled) ExpectAnError(bob);
}

TEST(Abort, EndsInTimeAtEveryStageAndHarmsNoOtherCommunicator) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "6s");
  for (int stage = 0; stage <= static_cast<int>(Stage::kMidTransfer); ++stage) {
    for (const RankFault fault :
         {RankFault::kNone, RankFault::kFrozen, RankFault::kKilled, RankFault::kCutOff}) {
      for (const bool sending : {true, false}) {
        SCOPED_TRACE(absl::StrCat("stage ", stage, ", fault ", fault, ", sending ", sending));
        SimulateEachProtocol([&] {
          AbortAt(static_cast<Stage>(stage), fault, sending);
          TakeWarnings();
        });
      }
    }
  }
}

// Each device has a transfer that cannot complete, and sends that get no delivery ack.
TEST(Abort, TakesNoLongerOverSeveralDevices) {
  SimulateEachProtocol([] {
    auto alice = std::make_unique<TestRank>();
    Host bob({6});
    std::list<Connection> small;
    std::list<Connection> large;
    for (int nic = 0; nic < 5; ++nic) {
      alice->UseDevices({nic});
      small.emplace_back(*alice, bob, kAbortedSize);
      large.emplace_back(*alice, bob, kAbortedSize).receiver->Post(0, kAbortedSize);
    }
    std::this_thread::sleep_for(milliseconds(200));
    for (const Connection& connection : small) {
      connection.sender->Complete(connection.sender->Post(0, 8));
    }
    const ScopedRankFault scoped_fault(bob, RankFault::kCutOff);
    for (const Connection& connection : large) connection.sender->Post(0, kAbortedSize);
    const Instant start = Clock::now();
    for (auto one = small.begin(), other = large.begin(); one != small.end(); ++one, ++other) {
      one->sender->Close();
      other->sender->Close();
    }
    alice.reset();
    EXPECT_LT(InSeconds(Clock::now() - start), kAbortLimitSeconds);
    large.clear();
    TakeWarnings();
  });
}

// Each peer answers only when its progress thread next wakes.
TEST(Closing, WaitsForManyIdlePeersAtOnce) {
  SimulateEachProtocol([] {
    auto alice = std::make_unique<Host>(std::initializer_list<int>{0});
    std::list<TestRank> peers(30);
    std::list<Connection> connections;
    for (TestRank& peer : peers) {
      ASSERT_TRUE(connections.emplace_back(peer, *alice, kAbortedSize).TryTransfer(kAbortedSize));
      ASSERT_TRUE(connections.emplace_back(*alice, peer, kAbortedSize).TryTransfer(8));
    }
    LetSettle();
    const Instant start = Clock::now();
    bool sends = true;
    for (const Connection& connection : connections) {
      sends = !sends;
      (sends ? connection.sender : connection.receiver)->Close();
    }
    alice.reset();
    EXPECT_LT(InSeconds(Clock::now() - start), 0.5);
  });
}

}  // namespace
}  // namespace weft::test
