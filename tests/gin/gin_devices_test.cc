// When the one-sided init accepts and declines, and how long the objects that it creates live.

#include "tests/cuda/control.h"
#include "tests/gin/test_team.h"
#include "tests/sim/control.h"

namespace weft::test {
namespace {

using GinInit = OneSided;
using SimulatedGinInit = OneSided;

void ExpectToDecline(const std::string& words) {
  TeamMember member;
  EXPECT_EQ(member.Init(), Result::kInvalidUsage);
  EXPECT_EQ(member.context, nullptr);
  EXPECT_THAT(TakeInfoLogs(), AnyWith("GIN and RMA, are off: " + words));
}

void ExpectMessagesToWork(TestRank& rank) {
  EXPECT_TRUE(Connection(rank, rank, kKiB).TryTransfer(kKiB));
}

void ExpectASignal(TestTeam& team) {
  const Signals signals(team);
  Must(team[0].Await(team[0].Put({.rank = 1, .signal = {{signals.At(0), 6}}})));
  EXPECT_EQ(signals.Word(1), 6);
}

TEST_F(GinInit, CanBeTurnedOffWithoutThatCountingAsAnError) {
  const ScopedEnv off("WEFT_ONE_SIDED", "0");
  const ScopedEnv strict("WEFT_ABORT_ON_ERROR", "1");
  ExpectToDecline("WEFT_ONE_SIDED is off");
  TestRank rank;
  ExpectToDecline("WEFT_ONE_SIDED is off");
  ExpectMessagesToWork(rank);
}

TEST_F(GinInit, DeclinesBesideAnotherNetworkUnlessItIsNamed) {
  const ScopedEnv network("NCCL_NET", "IB");
  ExpectToDecline("NCCL_NET names another network");
  const ScopedEnv named("NCCL_RMA_PLUGIN", kPluginPath);
  TeamMember member;
  Must(member.Init());
  EXPECT_THAT(member.Properties(0).name, testing::EndsWith(":one-sided"));
}

TEST_F(GinInit, DeclinesIfNcclIsToldToUseAnotherKind) {
  for (const char* kind : {"0", "3"}) {
    const ScopedEnv type("NCCL_GIN_TYPE", kind);
    ExpectToDecline("NCCL_GIN_TYPE");
  }
  for (const char* kind : {"-1", "2"}) {
    const ScopedEnv type("NCCL_GIN_TYPE", kind);
    Must(TeamMember().Init());
  }
}

TEST_F(GinInit, DeclinesWhereWeftCannotStart) {
  const ScopedEnv library("WEFT_LIBFABRIC", "/nowhere/libfabric.so.1");
  ExpectToDecline("");
  const ScopedEnv required("WEFT_REQUIRE", "nics=1");
  const TestRank failed_network;
  ExpectToDecline("Weft could not start");
  EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_REQUIRE"));
}

TEST_F(GinInit, HasDevicesOfItsOwnOnlyBesideSendrecv) {
  for (const std::string protocol : {"rdma", "sendrecv"}) {
    const ScopedEnv setting("WEFT_PROTOCOL", protocol.c_str());
    TestTeam team(2);
    EXPECT_EQ(team[0].Properties(0).name, absl::StrCat(team.network().Properties().name,
                                                       protocol == "rdma" ? "" : ":one-sided"));
    ExpectASignal(team);
    // verbs warns that sendrecv has no GPUDirect.
    TakeWarnings();
    for (const int device : {-1, team[0].Devices()}) {
      EXPECT_EQ(team[0].Listen(device), Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("there is no device"));
    }
  }
}

// NCCL 2.29.7 calls init for a process's first communicator only.
TEST_F(GinInit, ServesCommunicatorsThatHadNoInit) {
  TestTeam team(2, TestTeam::Stage::kInitialised, {"ncclGinPlugin_v12", 12});
  team[0].Finalize();
  team[1].Finalize();
  team.Listen();
  team.Connect();
  ExpectASignal(team);
}

TEST_F(GinInit, FinalizeClosesWhatWasLeftOpenAndTheClosedAreRefused) {
  TestTeam team(1);
  TeamMember& member = team[0];
  Must(member.Listen(0));
  void* context = member.context;
  void* group = std::exchange(member.group, nullptr);
  member.Finalize();
  const auto expect_refusal = [&member](const char* words, auto call) {
    EXPECT_EQ(member.WithTable(call), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(words, "closed"));
  };
  expect_refusal("group", [&](auto& table) { return table.closeColl(group); });
  expect_refusal("group", [&](auto& table) { return table.destroyContext(group); });
  expect_refusal("listener", [&](auto& table) { return table.closeListen(member.listener); });
  expect_refusal("context", [&](auto& table) { return table.finalize(context); });
  Must(member.WithTable([](auto& table) { return table.closeListen(nullptr); }));
  Must(member.WithTable([](auto& table) { return table.closeColl(nullptr); }));
}

TEST_F(SimulatedGinInit, LeavesVerbsToNcclUnlessItIsAskedFor) {
  const ScopedEnv unasked("WEFT_ONE_SIDED", "auto");
  if (!EnvEquals("SIM_PERSONALITY", "verbs")) return Must(TeamMember().Init());
  ExpectToDecline("NCCL has its own GIN for verbs");
  const TestRank network;
  ExpectToDecline("NCCL has its own GIN for verbs");
}

TEST_F(SimulatedGinInit, TurnedOffOpensNeitherGdrCopyNorANic) {
  const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
  for (const bool on : {false, true}) {
    const ScopedEnv setting("WEFT_ONE_SIDED", on ? "1" : "0");
    EXPECT_EQ(TeamMember().Init() == Result::kSuccess, on);
    EXPECT_EQ(sim::Simulator().CountersOf(0).endpoints_opened != 0, on);
    const TestRank network;
    const std::vector<std::string> calls = cuda::Driver().TakeCalls();
    EXPECT_EQ(std::ranges::count(calls, "gdr_open") != 0,
              on && !EnvEquals("SIM_PERSONALITY", "cxi"));
  }
}

// NCCL passes the index of a device that it has fused for the network.
TEST_F(SimulatedGinInit, ServesAFusedDevice) {
  const ScopedEnv protocol("WEFT_PROTOCOL", "rdma");
  TestTeam team(2, TestTeam::Stage::kInitialised);
  const int count = team[0].Devices();
  for (const int rank : {0, 1}) {
    team.network().UseDevices({2 * rank, 2 * rank + 1});
    const int fused = team.network().device();
    EXPECT_EQ(team[0].Properties(fused).vProps.ndevs, 2);
    Must(team[static_cast<size_t>(rank)].Listen(fused));
  }
  EXPECT_EQ(team[0].Devices(), count);
  team.Connect();
  ExpectASignal(team);
  Window data(team, 4 * kMiB);
  Must(team[1].Await(team[1].Put({0, data.At(1), data.At(1), 4 * kMiB})));
  for (const int nic : {2, 3}) EXPECT_GT(sim::Simulator().CountersOf(nic).bytes_written, 0);
}

TEST_F(SimulatedGinInit, LaterInitsOpenNothing) {
  const TestTeam first(1, TestTeam::Stage::kInitialised);
  const uint64_t opened = sim::Simulator().CountersOf(0).endpoints_opened;
  cuda::Driver().TakeCalls();
  TeamMember second;
  Must(second.Init());
  EXPECT_EQ(sim::Simulator().CountersOf(0).endpoints_opened, opened);
  EXPECT_THAT(cuda::Driver().TakeCalls(), testing::IsEmpty());
}

TEST_F(SimulatedGinInit, NeedsGdrCopyUnlessTheNicHasAtomics) {
  for (const char* call : {"gdr_open", "gdr_pin_buffer", "gdr_map"}) {
    cuda::Driver().Reset({.failing_call = call});
    if (EnvEquals("SIM_PERSONALITY", "cxi")) {
      TestTeam team(2);
      ExpectASignal(team);
      continue;
    }
    TestRank rank;
    for (int init = 0; init < 2; ++init) EXPECT_EQ(TeamMember().Init(), Result::kInvalidUsage);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("are off: signals cannot reach GPU memory",
                                               "no atomics in the NIC, and GDRCopy does not work"));
    ExpectMessagesToWork(rank);
  }
}

TEST_F(SimulatedGinInit, NeedsGpuDirectWhereThereIsAGpu) {
  {
    const ScopedEnv off("WEFT_DISABLE_GDR", "1");
    ExpectToDecline("GPUDirect is off: WEFT_DISABLE_GDR");
  }
  sim::Simulator().SetInjectedErrors(3, {.gpu_pointers = true, .dma_bufs = true});
  ExpectToDecline("GPUDirect is off for");
  EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off for the device"));
}

TEST_F(SimulatedGinInit, AWindowThatGdrCopyCannotMapStillTakesData) {
  if (EnvEquals("SIM_PERSONALITY", "cxi")) GTEST_SKIP() << "its signals need no mapping";
  TestTeam team(2);
  cuda::Driver().Reset({.failing_call = "gdr_map"});
  Window data(team, kKiB);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("but no signals", "gdr_map"));
  data.Fill(0, 0, kKiB, 1);
  Must(team[0].Await(team[0].Put({1, data.At(0), data.At(0), kKiB})));
  EXPECT_TRUE(data.Holds(1, 0, kKiB, 1));
  void* request = nullptr;
  EXPECT_EQ(team[0].TryPut({.rank = 1, .signal = {{data.At(0)}}}, &request), Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("takes no signals"));
  EXPECT_THROW(Signals{team}, std::runtime_error);
}

TEST_F(SimulatedGinInit, HasTheCommunicatorsTrafficClass) {
  if (!EnvEquals("SIM_PERSONALITY", "cxi")) GTEST_SKIP() << "only cxi has several";
  const TestRank network(Plugin::kMaxVersion, 2);
  TeamMember member;
  Must(member.Init());
  const auto count = [] { return sim::Simulator().CountersOf(0).endpoints_of_class[2]; };
  const uint64_t before = count();
  Must(member.Listen(0));
  EXPECT_GT(count(), before);
  Must(member.Connect({member.handle}, 0));
  Must(member.CreateContext(1, 2));
  EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
  Must(member.CreateContext(1, 3));
  EXPECT_THAT(TakeWarnings(), OneWarningWith("class 3 of a one-sided context has no effect"));
}

}  // namespace
}  // namespace weft::test
