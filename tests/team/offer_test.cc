// When the one-sided init accepts and declines, and how long the objects that it creates live.

#include "tests/cuda/control.h"
#include "tests/sim/control.h"
#include "tests/team/squad.h"

namespace weft::test {
namespace {

using Offer = OneSided;
using SimulatedOffer = OneSided;

void ExpectToDecline(const std::string& words) {
  Member member;
  EXPECT_EQ(member.Init(), Result::kInvalidUsage);
  EXPECT_EQ(member.context, nullptr);
  EXPECT_THAT(TakeRemarks(), AnyWith("GIN and RMA, are off: " + words));
}

void ExpectMessagesToWork(TestRank& rank) {
  EXPECT_TRUE(Connection(rank, rank, kKiB).Carries(kKiB));
}

void ExpectASignal(Squad& squad) {
  const Signals signals(squad);
  Must(squad[0].Await(squad[0].Put({.rank = 1, .signal = {{signals.At(0), 6}}})));
  EXPECT_EQ(signals.Word(1), 6);
}

TEST_F(Offer, CanBeTurnedOffWithoutThatCountingAsAnError) {
  const ScopedVariable off("WEFT_ONE_SIDED", "0");
  const ScopedVariable strict("WEFT_ABORT_ON_ERROR", "1");
  ExpectToDecline("WEFT_ONE_SIDED is off");
  TestRank rank;
  ExpectToDecline("WEFT_ONE_SIDED is off");
  ExpectMessagesToWork(rank);
}

TEST_F(Offer, IsNotMadeBesideAnotherNetworkUnlessItIsNamed) {
  const ScopedVariable network("NCCL_NET", "IB");
  ExpectToDecline("NCCL_NET names another network");
  const ScopedVariable named("NCCL_RMA_PLUGIN", kPluginPath);
  Member member;
  Must(member.Init());
  EXPECT_THAT(member.Properties(0).name, testing::EndsWith(":one-sided"));
}

TEST_F(Offer, IsNotMadeIfNcclIsToldToUseAnotherKind) {
  for (const char* kind : {"0", "3"}) {
    const ScopedVariable type("NCCL_GIN_TYPE", kind);
    ExpectToDecline("NCCL_GIN_TYPE");
  }
  for (const char* kind : {"-1", "2"}) {
    const ScopedVariable type("NCCL_GIN_TYPE", kind);
    Must(Member().Init());
  }
}

TEST_F(Offer, IsNotMadeWhereWeftCannotStart) {
  const ScopedVariable library("WEFT_LIBFABRIC", "/nowhere/libfabric.so.1");
  ExpectToDecline("");
  const ScopedVariable required("WEFT_REQUIRE", "nics=1");
  const TestRank pretending;
  ExpectToDecline("Weft could not start");
  EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_REQUIRE"));
}

TEST_F(Offer, HasDevicesOfItsOwnOnlyBesideSendrecv) {
  for (const std::string protocol : {"rdma", "sendrecv"}) {
    const ScopedVariable setting("WEFT_PROTOCOL", protocol.c_str());
    Squad squad(2);
    EXPECT_EQ(squad[0].Properties(0).name, absl::StrCat(squad.network().Properties().name,
                                                        protocol == "rdma" ? "" : ":one-sided"));
    ExpectASignal(squad);
    // verbs warns that sendrecv has no GPUDirect.
    TakeWarnings();
    for (const int device : {-1, squad[0].Devices()}) {
      EXPECT_EQ(squad[0].Listen(device), Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("there is no device"));
    }
  }
}

// NCCL 2.29.7 calls init for a process's first communicator only.
TEST_F(Offer, ServesCommunicatorsThatHadNoInit) {
  Squad squad(2, Squad::Stage::kInitialised, {"ncclGinPlugin_v12", 12});
  squad[0].Finalize();
  squad[1].Finalize();
  squad.Listen();
  squad.Connect();
  ExpectASignal(squad);
}

TEST_F(Offer, FinalizeClosesWhatWasLeftOpenAndTheClosedAreRefused) {
  Squad squad(1);
  Member& member = squad[0];
  Must(member.Listen(0));
  void* context = member.context;
  void* group = std::exchange(member.group, nullptr);
  member.Finalize();
  const auto expect_refusal = [&member](const char* words, auto call) {
    EXPECT_EQ(member.With(call), Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith(words, "closed"));
  };
  expect_refusal("group", [&](auto& table) { return table.close_group(group); });
  expect_refusal("group", [&](auto& table) { return table.destroy_context(group); });
  expect_refusal("listener", [&](auto& table) { return table.close_listen(member.listener); });
  expect_refusal("context", [&](auto& table) { return table.finalize(context); });
  Must(member.With([](auto& table) { return table.close_listen(nullptr); }));
  Must(member.With([](auto& table) { return table.close_group(nullptr); }));
}

TEST_F(SimulatedOffer, LeavesVerbsToNcclUnlessItIsAskedFor) {
  const ScopedVariable unasked("WEFT_ONE_SIDED", "auto");
  if (!IsSetTo("SIM_PERSONALITY", "verbs")) return Must(Member().Init());
  ExpectToDecline("NCCL has its own for verbs");
  const TestRank network;
  ExpectToDecline("NCCL has its own for verbs");
}

TEST_F(SimulatedOffer, TurnedOffOpensNeitherGdrCopyNorANic) {
  const ScopedVariable protocol("WEFT_PROTOCOL", "rdma");
  for (const bool on : {false, true}) {
    const ScopedVariable setting("WEFT_ONE_SIDED", on ? "1" : "0");
    EXPECT_EQ(Member().Init() == Result::kSuccess, on);
    EXPECT_EQ(sim::Simulator().CountersOf(0).endpoints_opened != 0, on);
    const TestRank network;
    const std::vector<std::string> calls = cuda::Driver().TakeCalls();
    EXPECT_EQ(std::ranges::count(calls, "gdr_open") != 0, on && !IsSetTo("SIM_PERSONALITY", "cxi"));
  }
}

// NCCL passes the index of a device that it has fused for the network.
TEST_F(SimulatedOffer, ServesAFusedDevice) {
  const ScopedVariable protocol("WEFT_PROTOCOL", "rdma");
  Squad squad(2, Squad::Stage::kInitialised);
  const int count = squad[0].Devices();
  for (const int rank : {0, 1}) {
    squad.network().UseDevices({2 * rank, 2 * rank + 1});
    const int fused = squad.network().device();
    EXPECT_EQ(squad[0].Properties(fused).fused.count, 2);
    Must(squad[static_cast<size_t>(rank)].Listen(fused));
  }
  EXPECT_EQ(squad[0].Devices(), count);
  squad.Connect();
  ExpectASignal(squad);
  Window data(squad, 4 * kMiB);
  Must(squad[1].Await(squad[1].Put({0, data.At(1), data.At(1), 4 * kMiB})));
  for (const int nic : {2, 3}) EXPECT_GT(sim::Simulator().CountersOf(nic).bytes_written, 0);
}

TEST_F(SimulatedOffer, LaterInitsOpenNothing) {
  const Squad first(1, Squad::Stage::kInitialised);
  const uint64_t opened = sim::Simulator().CountersOf(0).endpoints_opened;
  cuda::Driver().TakeCalls();
  Member second;
  Must(second.Init());
  EXPECT_EQ(sim::Simulator().CountersOf(0).endpoints_opened, opened);
  EXPECT_THAT(cuda::Driver().TakeCalls(), testing::IsEmpty());
}

TEST_F(SimulatedOffer, NeedsGdrCopyUnlessTheNicHasAtomics) {
  for (const char* call : {"gdr_open", "gdr_pin_buffer", "gdr_map"}) {
    cuda::Driver().Reset({.failing_call = call});
    if (IsSetTo("SIM_PERSONALITY", "cxi")) {
      Squad squad(2);
      ExpectASignal(squad);
      continue;
    }
    TestRank rank;
    for (int init = 0; init < 2; ++init) EXPECT_EQ(Member().Init(), Result::kInvalidUsage);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("are off: signals cannot reach GPU memory",
                                               "no atomics in the NIC, and GDRCopy does not work"));
    ExpectMessagesToWork(rank);
  }
}

TEST_F(SimulatedOffer, NeedsGpuDirectWhereThereIsAGpu) {
  {
    const ScopedVariable off("WEFT_DISABLE_GDR", "1");
    ExpectToDecline("GPUDirect is off: WEFT_DISABLE_GDR");
  }
  sim::Simulator().SetRefusals(3, {.gpu_pointers = true, .dma_bufs = true});
  ExpectToDecline("GPUDirect is off for");
  EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off for the device"));
}

TEST_F(SimulatedOffer, AWindowThatGdrCopyCannotMapStillTakesData) {
  if (IsSetTo("SIM_PERSONALITY", "cxi")) GTEST_SKIP() << "its signals need no mapping";
  Squad squad(2);
  cuda::Driver().Reset({.failing_call = "gdr_map"});
  Window data(squad, kKiB);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("but no signals", "gdr_map"));
  data.Fill(0, 0, kKiB, 1);
  Must(squad[0].Await(squad[0].Put({1, data.At(0), data.At(0), kKiB})));
  EXPECT_TRUE(data.Holds(1, 0, kKiB, 1));
  void* request = nullptr;
  EXPECT_EQ(squad[0].TryPut({.rank = 1, .signal = {{data.At(0)}}}, &request),
            Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith("takes no signals"));
  EXPECT_THROW(Signals{squad}, std::runtime_error);
}

TEST_F(SimulatedOffer, HasTheCommunicatorsTrafficClass) {
  if (!IsSetTo("SIM_PERSONALITY", "cxi")) GTEST_SKIP() << "only cxi has several";
  const TestRank network(Plugin::kNewestVersion, 2);
  Member member;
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
