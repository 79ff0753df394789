// No rank hangs silently waiting for a rank that has failed, left or died.

#include <csignal>
#include <future>
#include <thread>

#include "tests/sim/control.h"
#include "tests/team/squad.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

class Collectives : public OneSided {
 protected:
  // Registers one byte of host memory.
  Result RegisterAByte(Member& member, void** window = nullptr) {
    void* unused = nullptr;
    return member.Register(&byte_, 1, nccl::kHostMemory, -1, 0, window ? window : &unused);
  }

 private:
  std::byte byte_{};
};

// Each rank has one NIC and no standby. Survivors keep logging a dead rank until they close.
class SimulatedRanks : public Collectives {
 protected:
  void TearDown() override {
    TakeWarnings();
    Collectives::TearDown();
  }

 private:
  const ScopedVariable standby_{"WEFT_STANDBY", "0"};
};

using Processes = Collectives;

constexpr const char* kShortTimeout = "2s";

void ExpectToWork(Squad& squad) {
  const Signals signals(squad);
  Must(squad[0].Await(squad[0].Put({.rank = squad.size() - 1, .signal = {{signals.At(0), 4}}})));
  EXPECT_EQ(signals.Word(squad.size() - 1), 4);
}

TEST_F(Collectives, AGroupMayHaveOneRank) {
  Squad squad(1);
  ExpectToWork(squad);
}

TEST_F(Collectives, EachRankHasItsOwnSizeOfAWindow) {
  Squad squad(3);
  std::array<std::array<std::byte, 16>, 3> bytes{};
  std::array<void*, 3> windows{};
  const auto enter = [&](Member& member, uint32_t rank) {
    return member.Register(&bytes[rank], size_t{8} * rank, nccl::kHostMemory, -1, 0,
                           &windows[rank]);
  };
  EXPECT_THAT(squad.Each(enter), testing::Each(Result::kSuccess));
  bytes[2].fill(std::byte{7});
  Must(squad[2].Await(squad[2].Put({1, {windows[2], 8}, {windows[2]}, 8})));
  EXPECT_EQ(std::ranges::count(bytes[1], std::byte{7}), 8);
  void* request = nullptr;
  EXPECT_EQ(squad[2].TryPut({1, {windows[2]}, {windows[2]}, 9}, &request),
            Result::kInvalidArgument);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("outside the 8 that rank 1"));
  for (uint32_t rank = 0; rank < 3; ++rank) Must(squad[rank].Deregister(windows[rank]));
}

TEST_F(Collectives, OneRanksBadRegistrationFailsOnAllAndTheNextWorks) {
  Squad squad(3);
  std::byte byte{};
  void* window = nullptr;
  const std::vector<std::pair<std::function<Result(Member&)>, const char*>> mistakes = {
      {[&](Member& m) { return m.Register(&byte, 1, 7, -1, 0, &window); }, "there is no memory of"},
      {[&](Member& m) { return m.Register(nullptr, 1, 1, -1, 0, &window); },
       "the range has a null"},
      {[&](Member& m) { return m.Register(&byte, 1, 1, 0, 0, &window); }, "a dma-buf needs"},
      {[&](Member& m) { return m.Register(&byte, 1, 1, -1, 0, nullptr); }, "a pointer argument"},
      {[&](Member& m) { return m.Register(&byte, 1, nccl::kCudaMemory, -1, 0, &window); }, ""},
  };
  for (const auto& mistake : mistakes) {
    const auto enter = [&](Member& member, uint32_t rank) {
      return rank == 1 ? mistake.first(member) : RegisterAByte(member);
    };
    EXPECT_THAT(squad.Each(enter),
                ElementsAre(Result::kRemoteError, Result::kInvalidArgument, Result::kRemoteError));
    EXPECT_THAT(TakeWarnings(),
                AnyWith(absl::StrCat("rank 1 could not register memory: ", mistake.second)));
  }
  ExpectToWork(squad);
}

TEST_F(Collectives, RanksThatDisagreeAreAllTold) {
  Squad squad(2);
  const auto different_calls = [&](Member& member, uint32_t rank) {
    return rank == 0 ? member.CreateContext() : RegisterAByte(member);
  };
  EXPECT_THAT(squad.Each(different_calls), testing::Each(Result::kInvalidUsage));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 1 came to register memory, and rank 0 to create a"));
  const auto create = [&](std::array<int, 2> counts) {
    return squad.Each(
        [&](Member& member, uint32_t rank) { return member.CreateContext(counts[rank]); });
  };
  EXPECT_THAT(create({1, 3}), testing::Each(Result::kInvalidUsage));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 1 asks for 3 contexts, not 1"));
  EXPECT_THAT(create({0, 1}), ElementsAre(Result::kInvalidArgument, Result::kRemoteError));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 0 could not create a context"));
  EXPECT_THAT(create({1, 1}), testing::Each(Result::kSuccess));
  ExpectToWork(squad);
}

TEST_F(Collectives, ConnectRefusesHandlesThatCannotBeRight) {
  Squad squad(2, Squad::Stage::kListening);
  const Handle other = squad[1].handle;
  const Handle of_messages = squad.network().Listen().handle;
  const std::vector<std::tuple<std::vector<Handle>, int, const char*>> cases = {
      {{}, 1, "no rank 1 among 1"},
      {{}, -1, "no rank -1"},
      {{other}, 1, "not that of this listener"},
      {{other, other}, 0, "two ranks have the same handle"},
      {{Handle{}}, 0, "card 1"},
      {{of_messages}, 0, "listener for messages"},
  };
  for (auto [handles, rank, words] : cases) {
    Must(squad[0].Listen(0));
    handles.insert(handles.begin(), squad[0].handle);
    EXPECT_EQ(squad[0].Connect(handles, rank), Result::kInvalidArgument) << words;
    EXPECT_EQ(squad[0].group, nullptr);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(words));
  }
  EXPECT_EQ(squad[0].Connect({squad[0].handle}, 0), Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("only one connect"));
}

TEST_F(Collectives, ConnectFailsWhereTheRanksHaveDifferentHandles) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", kShortTimeout);
  Squad squad(2, Squad::Stage::kListening);
  const auto as_first = [&](Member& member, uint32_t rank) {
    return member.Connect({member.handle, squad[1 - rank].handle}, 0);
  };
  EXPECT_THAT(squad.Each(as_first), testing::Each(testing::Ne(Result::kSuccess)));
  EXPECT_THAT(TakeWarnings(), AnyWith("not all given the same handles"));
}

TEST_F(Collectives, ARankThatFailsToConnectFailsTheOthers) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", kShortTimeout);
  Squad squad(3, Squad::Stage::kListening);
  const auto connect = [&](Member& member, uint32_t rank) {
    return member.Connect(squad.Handles(), rank == 2 ? 9 : static_cast<int>(rank));
  };
  EXPECT_THAT(squad.Each(connect),
              ElementsAre(Result::kRemoteError, Result::kRemoteError, Result::kInvalidArgument));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 2 did not come to connect"));
}

TEST_F(Collectives, ALateRankIsNamedAndAwaitedAndOneThatLeavesIsNot) {
  const ScopedVariable warning("WEFT_STALL_WARNING", "300ms");
  Squad squad(2);
  TakeWarnings();
  std::array<void*, 2> windows{};
  auto early = std::async(std::launch::async, [&] { return RegisterAByte(squad[0], &windows[0]); });
  Eventually([] {
    return testing::Value(TakeWarnings(),
                          AnyWith("rank 0 has waited for 1 of 2 ranks to register memory: 1"));
  });
  Must(RegisterAByte(squad[1], &windows[1]));
  Must(early.get());

  early = std::async(std::launch::async, [&] { return RegisterAByte(squad[0]); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  squad[1].CloseGroup();
  EXPECT_EQ(early.get(), Result::kRemoteError);
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 1 did not come to register memory"));
  EXPECT_FALSE(squad[0].HasFailed());
}

TEST_F(SimulatedRanks, ANicThatCannotRegisterFailsAll) {
  Squad squad(2);
  sim::Simulator().SetRefusals(2, {.registrations = true});
  EXPECT_THAT(squad.Each([&](Member& member, uint32_t) { return RegisterAByte(member); }),
              ElementsAre(Result::kRemoteError, Result::kSystemError));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 1 could not register memory"));
  sim::Simulator().SetRefusals(2, {});
  ExpectToWork(squad);
}

TEST_F(SimulatedRanks, ADeadOneFailsRequestsAndCollectivesAndIsReportedToTheIdle) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", kShortTimeout);
  Squad squad(3, Squad::Stage::kReady, {"ncclGinPlugin_v13", 13});
  Window data(squad, kMiB);
  sim::Simulator().Kill(4);
  void* request = squad[0].Put({2, data.At(0), data.At(0), kMiB});
  EXPECT_EQ(squad[0].Await(request), Result::kRemoteError);
  EXPECT_TRUE(squad[0].HasFailed());
  Eventually([&] { return squad[1].Progress(), squad[1].HasFailed(); });
  EXPECT_THAT(TakeWarnings(), testing::AllOf(AnyWith("a put or signal to rank 2 failed on rank 0"),
                                             AnyWith("rank 2 of a one-sided group is lost")));
  // Before 2.30 NCCL ignores the failure, and keeps testing the request.
  EXPECT_EQ(squad[0].Await(request), Result::kRemoteError);
  EXPECT_EQ(squad[0].TryPut({2, data.At(0), data.At(0), 1}, &request), Result::kRemoteError);

  // NCCL 2.30.3 and 2.30.4 pass their own context, which starts with the group.
  std::array<void*, 2> its_own = {squad[1].group};
  bool failed = false;
  Must(squad[1].With([&](auto& table) { return table.query_last_error(&its_own, &failed); }));
  EXPECT_TRUE(failed);

  EXPECT_THAT(squad.Each([](Member& member, uint32_t) { return member.CreateContext(); }, 2),
              testing::Each(Result::kRemoteError));
  EXPECT_THAT(TakeWarnings(), AnyWith("rank 2 did not come to create a context"));
}

TEST_F(SimulatedRanks, TwoThatAreCutOffFromEachOtherDoNotKeepAThirdWaiting) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", kShortTimeout);
  Squad squad(3);
  sim::Simulator().SetPath(2, 4, sim::PathState::kSilent);
  const auto create = [](Member& member, uint32_t) { return member.CreateContext(); };
  EXPECT_THAT(squad.Each(create),
              ElementsAre(Result::kSuccess, Result::kRemoteError, Result::kRemoteError));
  EXPECT_THAT(squad.Each(create, 1), ElementsAre(Result::kRemoteError));
  EXPECT_THAT(TakeWarnings(), AnyWith("it gave up: rank"));
}

TEST_F(SimulatedRanks, AnAbortTakesMemoryBackFromRequestsThatCannotEnd) {
  Squad squad(2);
  Window data(squad, kMiB);
  sim::Simulator().SetPath(0, 2, sim::PathState::kSilent);
  void* request = squad[0].Get({1, data.At(0), data.At(0), kMiB});
  Must(data.Deregister(0));
  data.block(0).TakeAway();
  sim::Simulator().SetPath(0, 2, sim::PathState::kOpen);
  EXPECT_NE(squad[0].Await(request), Result::kSuccess);
  EXPECT_TRUE(squad[0].HasFailed());
  EXPECT_THAT(TakeWarnings(), AnyWith("memory is released that its requests still use"));
}

TEST_F(Processes, AKilledOneFailsTheRegistrationThatWaitsForIt) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", kShortTimeout);
  Block word(8, Memory::kHost);
  const auto join = [&word](Member& member, driver::Line& line, int rank) {
    Must(member.Init());
    Must(member.Listen(0));
    Must(line.Write(member.handle));
    const auto other = Must(line.Read<Handle>());
    Must(member.Connect({rank == 0 ? member.handle : other, rank == 0 ? other : member.handle},
                        rank));
    Must(member.CreateContext());
    void* window = nullptr;
    Must(member.Register(word, 8, 0, &window));
    return window;
  };
  Remote doomed = Remote::Start([&](driver::Line& line) {
    Member member;
    Must(member.Await(member.Put({.rank = 0, .signal = {{{join(member, line, 1)}, 42}}})));
    Must(line.Meet());
    raise(SIGKILL);
  });
  {
    Member member;
    join(member, doomed.line, 0);
    Must(doomed.line.Meet());
    EXPECT_EQ(RegisterAByte(member), Result::kRemoteError);
    EXPECT_EQ(word.bytes().front(), std::byte{42});
    EXPECT_THAT(TakeWarnings(), AnyWith("rank 1 did not come to register memory"));
    EXPECT_TRUE(member.HasFailed());
  }
  EXPECT_THAT(TakeWarnings(), OneWarningWith("may not have been delivered"));
}

}  // namespace
}  // namespace weft::test
