// WEFT_REQUIRE, and the summary that init logs. Both keep a node from degrading silently.

#include <deque>

#include "core/requirements.h"
#include "tests/init/on_machine.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

TEST(Requirements, AreReadAsPeopleTypeThem) {
  EXPECT_THAT(Must(ParseRequirements("provider=efa,rails=4,gdr")),
              FieldsAre("efa", "", 4, 0, true, false, false));
  EXPECT_THAT(Must(ParseRequirements("' Protocol = RDMA, NICS=32 dmabuf,,failover=yes,gdr=0 '")),
              FieldsAre("", "rdma", 0, 32, false, true, true));
  EXPECT_EQ(Must(ParseRequirements("provider=verbs;ofi_rxm")).provider, "verbs;ofi_rxm");
  for (const char* bad : {"gpu", "rails", "rails=", "rails=-1", "rails=four", "rails=4=4", "=4",
                          "rails=,gdr", "nics=1.5", "provider", "provider=", "protocol=write",
                          "gdr=", "gdr=maybe", "gdr;rails=4"}) {
    EXPECT_FALSE(ParseRequirements(bad).has_value()) << bad;
  }
}

struct RequireCase {
  const char* terms;
  // The text after "asks for" in the warning, or null if the node meets every term.
  const char* unmet = nullptr;
  Environment variables;
};

void CheckRequireCases(const std::vector<RequireCase>& cases) {
  for (const RequireCase& test_case : cases) {
    SCOPED_TRACE(test_case.terms);
    std::deque<ScopedEnv> variables;
    variables.emplace_back("WEFT_REQUIRE", test_case.terms);
    for (const auto& [name, value] : test_case.variables) {
      variables.emplace_back(name.c_str(), value.c_str());
    }
    TestRank rank;
    if (test_case.unmet == nullptr) {
      EXPECT_THAT(Warnings(), IsEmpty());
      Must(rank.plugin().CloseListen(rank.Listen().listener));
      continue;
    }
    const std::string reason = absl::StrCat("WEFT_REQUIRE asks for ", test_case.unmet);
    EXPECT_THAT(Warnings(), ElementsAre(reason));
    EXPECT_STRNE(rank.Properties().name, "unusable");
    ExpectListenAndConnectFail(rank, reason);
  }
}

// Two GPUs, with the first `nics` of their eight NICs.
Machine TwoSwitchesOfP5(int nics) {
  Machine machine = P5();
  machine.gpus.resize(2);
  machine.nics.resize(static_cast<size_t>(nics));
  machine.usable_nics = nics;
  return machine;
}

using Require = OnMachine;

TEST_F(Require, EachTermIsMetOrNamed) {
  On(TwoSwitchesOfP5(8), {}, [] {
    SetVisibleGpus({"0000:53:00.0", "0000:64:00.0"});
    const Environment sendrecv = {{"WEFT_PROTOCOL", "sendrecv"}};
    CheckRequireCases({
        {"provider=efa,protocol=rdma,rails=4,nics=8,gdr,dmabuf,failover"},
        {"provider=cxi", "provider=cxi, but it is efa"},
        {"provider=efa-direct", "provider=efa-direct, but it is efa"},
        {"protocol=sendrecv", "protocol=sendrecv, but it is rdma"},
        {"protocol=sendrecv", nullptr, sendrecv},
        {"rails=5", "rails=5, but a device has only 4"},
        {"rails=2", "rails=2, but a device has only 1", sendrecv},
        {"nics=9", "nics=9, but only 8 can be used"},
        {"gdr", "gdr, but WEFT_DISABLE_GDR is on", {{"WEFT_DISABLE_GDR", "1"}}},
        {"gdr=0", nullptr, {{"WEFT_DISABLE_GDR", "1"}}},
        {"gdr,dmabuf", "dmabuf, but WEFT_DISABLE_DMABUF is on", {{"OFI_NCCL_DISABLE_DMABUF", "1"}}},
        {"failover", "failover, but that needs WEFT_PROTOCOL=rdma", sendrecv},
        {"failover", nullptr, {{"WEFT_RAILS", "1"}}},
        {"failover",
         "failover, but a device has neither a second rail nor a standby",
         {{"WEFT_RAILS", "1"}, {"WEFT_STANDBY", "0"}}},
        {"nics=9,gdr,provider=tcp",
         "provider=tcp, but it is efa; and for nics=9, but only 8 can be used"},
    });
  });
}

TEST_F(Require, ADeviceThatHasLostEveryNicHasNoRails) {
  for (Machine machine : {P5en(), Slingshot()}) {
    machine.usable_nics -= machine.provider_model == "cxi" ? 1 : 2;
    for (PciDevice& nic : machine.nics) {
      const int number = std::stoi(nic.name.substr(nic.name.find_first_of("0123456789")));
      if (number >= machine.usable_nics) nic.name = "";
    }
    On(machine, {}, [] {
      {
        const TestRank warned;
      }
      EXPECT_THAT(Warnings(), ElementsAre(StartsWith("the node has NICs that are down")));
      CheckRequireCases({{"rails=1", "rails=1, but a device has only 0"}});
    });
  }
}

TEST_F(Require, GdrNeedsOneKindOfMemoryThatAllOfADevicesNicsTake) {
  On(TwoSwitchesOfP5(8), {}, [] {
    sim::Simulator().SetInjectedErrors(0, {.gpu_pointers = true});
    sim::Simulator().SetInjectedErrors(1, {.dma_bufs = true});
    SetVisibleGpus({"0000:53:00.0"});
    EXPECT_EQ(TestRank().Properties().ptrSupport, nccl::kPtrHost);
    EXPECT_THAT(Warnings(), ElementsAre(StartsWith("GPUDirect is off for the device of rdmap0")));
    CheckRequireCases({{"gdr", "gdr, but its probe failed on rdmap1"}});
  });
}

TEST_F(Require, AProviderAlsoMatchesItsFamilyName) {
  On(BareMachine("efa-direct"), {},
     [] { CheckRequireCases({{"provider=efa"}, {"provider=efa-direct"}}); });
  On(BareMachine("verbs"), {},
     [] { CheckRequireCases({{"provider=verbs"}, {"provider=verbs;ofi_rxm"}}); });
}

TEST_F(Require, OnlyTheDevicesBesideTheProcesssOwnGpusCount) {
  On(TwoSwitchesOfP5(7), {}, [] {
    sim::Simulator().SetInjectedErrors(5, {.gpu_pointers = true, .dma_bufs = true});
    SetVisibleGpus({"0000:64:00.0"});
    EXPECT_EQ(TestRank().Properties().speed, 400000);
    EXPECT_THAT(Warnings(), ElementsAre(StartsWith("GPUDirect is off for the device of rdmap5"),
                                        StartsWith("a NIC seems to be missing")));
    CheckRequireCases({{"rails=3"},
                       {"rails=4", "rails=4, but a device has only 3"},
                       {"gdr", "gdr, but its probe failed on rdmap5"}});
    SetVisibleGpus({"0000:53:00.0"});
    CheckRequireCases({{"rails=4,gdr"}});
  });
}

TEST_F(Require, AGpuWithoutAnyNicHasNoRails) {
  On(TwoSwitchesOfP5(4), {}, [] {
    EXPECT_EQ(TestRank().Properties().speed, 400000);
    EXPECT_THAT(Warnings(), OneWarningWith("0000:64:00.0 has 0"));
    CheckRequireCases({{"rails=1", "rails=1, but a device has only 0"}});
  });
}

void ExpectPlaceholder(TestRank& rank) {
  int count = 0;
  Must(rank.plugin().Devices(&count));
  EXPECT_EQ(count, 1);
  const auto properties = rank.Properties();
  EXPECT_STREQ(properties.name, "unusable");
  EXPECT_EQ(properties.ptrSupport, nccl::kPtrHost);
  EXPECT_EQ(properties.maxRecvs, 1);
  EXPECT_GT(properties.speed, 0);
  if (rank.plugin().version() < 9) return;
  EXPECT_GT(properties.maxP2pBytes, 0);
  int fused = -1;
  Must(rank.plugin().Fuse(std::array{0}, &fused));
  EXPECT_EQ(fused, 0);
}

TEST_F(Require, AnInitFailureIsDeferredToListenAndConnectInEveryVersion) {
  const std::vector<std::pair<Environment, const char*>> failures = {
      {{{"WEFT_REQUIRE", "rails=many"}}, "WEFT_REQUIRE is \"rails=many\", but must be any of"},
      {{{"WEFT_CQ_SIZE", "x"}}, "WEFT_CQ_SIZE is \"x\", but must be"},
      {{{"WEFT_LIBFABRIC", "libfabric.so.0"}}, "cannot load libfabric: libfabric.so.0"},
      {{{"FI_PROVIDER", "pigeon"}}, "no usable NIC"}};
  for (const auto& failure : failures) {
    On(BareMachine("efa"), {{"WEFT_REQUIRE", "provider=efa"}}, [&failure] {
      Export(failure.first);
      for (int version = Plugin::kMaxVersion; version >= Plugin::kMinVersion; --version) {
        SCOPED_TRACE(version);
        TestRank rank(version);
        const std::vector<std::string> warnings = Warnings();
        ASSERT_THAT(warnings,
                    ElementsAre(StartsWith(absl::StrCat(
                        "WEFT_REQUIRE is set, and Weft cannot start: ", failure.second))));
        ExpectPlaceholder(rank);
        ExpectListenAndConnectFail(rank, warnings.front());
      }
    });
  }
}

TEST_F(Require, AnUnmetTermStopsEveryVersionAndIsSeenWithoutNcclsLog) {
  On(BareMachine("efa"), {{"WEFT_REQUIRE", "nics=3"}}, [] {
    const std::string reason = "WEFT_REQUIRE asks for nics=3, but only 2 can be used";
    testing::internal::CaptureStderr();
    for (int version = Plugin::kMaxVersion; version >= Plugin::kMinVersion; --version) {
      TestRank rank(version);
      EXPECT_THAT(Warnings(), ElementsAre(reason));
      ExpectListenAndConnectFail(rank, reason);
    }
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              absl::StrCat("Weft: ", reason, "\nWeft: listen failed: ", reason,
                           "\nWeft: connect failed: ", reason, "\n"));
  });
}

TEST_F(Require, ThePlaceholderIsReplacedOnceTheFaultIsFixed) {
  On(BareMachine("efa"), {{"WEFT_REQUIRE", "nics=2"}, {"WEFT_CQ_SIZE", "x"}}, [] {
    TestRank refused;
    const std::vector<std::string> warnings = Warnings();
    Export({{"WEFT_CQ_SIZE", ""}});
    TestRank rank;
    EXPECT_STREQ(rank.Properties().name, "rdmap0");
    EXPECT_TRUE(Connection(rank, rank, kKiB).TryTransfer(kKiB));
    ExpectListenAndConnectFail(refused, warnings.at(0));
  });
}

// Inits two ranks, and expects exactly one summary line, ending in `after_libfabric`.
void ExpectSummary(const std::string& after_libfabric) {
  TakeInfoLogs();
  const TestRank alice;
  const TestRank bob;
  std::vector<std::string> infos = TakeInfoLogs();
  std::erase_if(infos, [](auto& text) { return !text.starts_with("NET/Weft : using "); });
  EXPECT_THAT(infos, ElementsAre(AllOf(HasSubstr("using libfabric 2.6 (/"),
                                       EndsWith("), " + after_libfabric))));
}

using Summary = OnMachine;

TEST_F(Summary, NamesTheProviderProtocolRailsAndGpuDirect) {
  On(TwoSwitchesOfP5(7), {}, [] {
    SetVisibleGpus({"0000:53:00.0"});
    EnableInOrderWrites(7);
    ExpectSummary(
        "provider efa, protocol rdma, rails 3 to 4, GPUDirect on (flush by read; dma-buf), safe "
        "for LL,LL128,Simple; on rdmap0+rdmap1+rdmap2+rdmap3, rdmap4+rdmap5+rdmap6");
  });
  On(BareMachine("efa-emulated"), {}, [] {
    ExpectSummary(
        "provider efa, protocol sendrecv, rails 1, GPUDirect off (WEFT_DISABLE_GDR is on), safe "
        "for Simple; on rdmap0, rdmap1");
    SetVisibleGpus({"0000:53:00.0"});
    Export({{"OFI_NCCL_GDR_FLUSH_DISABLE", "1"}, {"OFI_NCCL_DISABLE_DMABUF", "1"}});
    ExpectSummary(
        "provider efa, protocol sendrecv, rails 1, GPUDirect on (no flush; no dma-buf: "
        "WEFT_DISABLE_DMABUF is on), safe for Simple; on rdmap0, rdmap1");
  });
}

}  // namespace
}  // namespace weft::test
