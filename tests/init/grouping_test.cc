// What is found in sysfs, and which NICs are grouped with which GPU.

#include "absl/strings/str_join.h"
#include "fabric/topo/sysfs.h"
#include "nccl_api/env/nccl_env_defaults.h"
#include "nccl_api/env/topo_xml.h"
#include "runtime/init/platform.h"
#include "tests/init/on_machine.h"
#include "tests/init/topologies.h"

namespace weft::test {
namespace {

using fabric::Hardware;
using fabric::RailGroup;
using testing::ElementsAre;
using Strings = std::vector<std::string>;

std::string BusOf(const std::string& pci_path) {
  return std::string(fabric::PciAddressIn(pci_path).substr(5, 2));
}

// A machine's scanned topology, and its NICs as discovery would return them.
struct ScannedHost {
  explicit ScannedHost(const Machine& machine)
      : tree(machine), host(fabric::HostTopology::Scan(tree.root())) {
    for (const fabric::PciNic& pci_nic : host.pci_nics) {
      if (pci_nic.name.empty()) continue;
      nics.push_back({.name = pci_nic.name,
                      .profile = fabric::ProfileOf(pci_nic.hardware),
                      .pci_path = pci_nic.pci_path,
                      .megabits_per_second = 100000});
    }
  }

  // Formats each group as "4f+50 (51) by 53": the buses of its NICs, missing NICs and GPUs.
  Strings Groups(fabric::GroupingRules rules = {8}) const {
    const auto buses = [](std::string* out, auto* nic) { *out += BusOf(nic->pci_path); };
    Strings texts;
    for (const RailGroup& group : GroupByGpu(nics, host, rules)) {
      std::string text = absl::StrJoin(group.nics, "+", buses);
      if (!group.missing.empty()) text += " (" + absl::StrJoin(group.missing, "+", buses) + ")";
      for (const std::string& gpu : group.gpus) text += " by " + BusOf(gpu);
      texts.push_back(text);
    }
    return texts;
  }

  std::string Xml(fabric::GroupingRules rules = {8}) const {
    return nccl::BuildTopoXml(GroupByGpu(nics, host, rules), host, rules.switches_are_hidden);
  }

  SysfsTree tree;
  fabric::HostTopology host;
  std::vector<fabric::Nic> nics;
};

Machine WithFunctions(Machine machine, const std::vector<int>& functions) {
  for (size_t i = 0; i < functions.size(); ++i) machine.nics[i].function = functions[i];
  return machine;
}

TEST(HostScan, FindsTheGpusAndEveryRdmaNicEvenWithoutADriver) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.nics[2].name = "";
  const ScannedHost scanned(machine);
  const std::string pci_switch =
      scanned.tree.root() / "sys/devices/pci0000:44/0000:44:00.0/0000:45:00.0/";
  EXPECT_EQ(scanned.host.product, "p5.48xlarge");
  EXPECT_EQ(scanned.host.boot_id, machine.boot_id);
  EXPECT_THAT(scanned.host.gpus, ElementsAre(pci_switch + "0000:46:01.4/0000:53:00.0"));
  const auto efa = [&pci_switch](const char* path, const char* name, int function) {
    return testing::FieldsAre(pci_switch + path, Hardware::kEfa, name, function);
  };
  EXPECT_THAT(scanned.host.pci_nics, ElementsAre(efa("0000:46:01.0/0000:4f:00.0", "rdmap0", 0),
                                                 efa("0000:46:01.1/0000:50:00.0", "rdmap1", 1),
                                                 efa("0000:46:01.2/0000:51:00.0", "", 0),
                                                 efa("0000:46:01.3/0000:52:00.0", "rdmap3", 1)));
}

TEST(HostScan, KnowsFromWhichKernelAForkCopiesPinnedPages) {
  for (const auto& [kernel, copies] : {std::pair("4.18.0-553.el8", false),
                                       {"5.9.16", false},
                                       {"5.12.19", false},
                                       {"5.13-rc1", true},
                                       {"6.1.0", true},
                                       {"", false}}) {
    EXPECT_EQ(ScannedHost({.kernel = kernel}).host.copies_pinned_pages_at_fork, copies) << kernel;
  }
}

TEST(Grouping, P4dHasItsSwitchesPutBack) {
  const ScannedHost scanned(P4d());
  EXPECT_THAT(scanned.Groups({1, true}),
              ElementsAre("10 by 10 by 10", "20 by 20 by 20", "90 by 90 by 90", "a0 by a0 by a0"));
  EXPECT_EQ(scanned.Xml({1, true}), P4dXml());
  const std::array nics = {&scanned.nics[0], &scanned.nics[1], &scanned.nics[2], &scanned.nics[3]};
  EXPECT_EQ(nccl::BuildTopoXml(fabric::GroupConsecutive(nics, 1), scanned.host, true), P4dXml());
  EXPECT_THAT(scanned.Groups({1, false}), ElementsAre("10", "20", "90", "a0"));
}

TEST(Grouping, P5HasFourRailsForEachGpu) {
  const ScannedHost scanned(P5());
  EXPECT_THAT(scanned.Groups(),
              ElementsAre("4f+50+51+52 by 53", "60+61+62+63 by 64", "71+72+73+74 by 75",
                          "82+83+84+85 by 86", "93+94+95+96 by 97", "a4+a5+a6+a7 by a8",
                          "b5+b6+b7+b8 by b9", "c6+c7+c8+c9 by ca"));
  EXPECT_EQ(scanned.Xml(), P5Xml());
}

TEST(Grouping, P5enSharesEachSwitchBetweenTwoGpus) {
  const ScannedHost scanned(P5en());
  EXPECT_THAT(scanned.Groups(),
              ElementsAre("55+56 by 59 by 5a", "57+58 by 59 by 5a", "6e+6f by 72 by 73",
                          "70+71 by 72 by 73", "87+88 by 8b by 8c", "89+8a by 8b by 8c",
                          "a0+a1 by a4 by a5", "a2+a3 by a4 by a5"));
  EXPECT_EQ(scanned.Xml(), P5enXml());
}

TEST(Grouping, NicsThatShareNoSwitchWithAGpuStayUngroupedAndNeedNoFile) {
  const ScannedHost scanned(Slingshot());
  EXPECT_THAT(scanned.Groups(), ElementsAre("01", "42", "81", "c2"));
  EXPECT_EQ(scanned.Xml(), "");
}

TEST(Grouping, NoGroupHasMoreRailsThanTheProtocolCanUse) {
  const ScannedHost scanned(OneSwitchOf(P5(), 1));
  EXPECT_THAT(scanned.Groups({3}), ElementsAre("4f+50 by 53", "51+52 by 53"));
  EXPECT_THAT(scanned.Groups({1}), ElementsAre("4f by 53", "50 by 53", "51 by 53", "52 by 53"));
  EXPECT_EQ(scanned.Xml({1}), "");
}

TEST(Grouping, EachRailHasTheSameFunctionHoweverTheHypervisorOrdersThem) {
  const auto p5 = [](const std::vector<int>& functions, size_t max_rails = 8) {
    return ScannedHost(WithFunctions(OneSwitchOf(P5(), 1), functions)).Groups({max_rails});
  };
  EXPECT_THAT(p5({1, 0, 1, 0}), ElementsAre("50+4f+52+51 by 53"));
  EXPECT_THAT(p5({0, 0, 1, 1}), ElementsAre("4f+51+50+52 by 53"));
  EXPECT_THAT(p5({0, 0, 0, 0}), ElementsAre("4f+50+51+52 by 53"));
  EXPECT_THAT(p5({1, 1, 0, 0}, 1), ElementsAre("51 by 53", "4f by 53", "52 by 53", "50 by 53"));
  EXPECT_THAT(ScannedHost(WithFunctions(OneSwitchOf(P5en(), 2), {0, 0, 1, 1})).Groups(),
              ElementsAre("55+57 by 59 by 5a", "56+58 by 59 by 5a"));
}

TEST(Grouping, AMissingNicLeavesTheOtherGroupAsOnAHealthyHost) {
  const std::vector<Strings> expected = {{"56 (55) by 59 by 5a", "57+58 by 59 by 5a"},
                                         {"55 (56) by 59 by 5a", "57+58 by 59 by 5a"},
                                         {"55+56 by 59 by 5a", "58 (57) by 59 by 5a"},
                                         {"55+56 by 59 by 5a", "57 (58) by 59 by 5a"}};
  for (const std::vector<int>& functions : {std::vector{0, 1, 0, 1}, {0, 0, 0, 0}}) {
    for (size_t missing = 0; missing < expected.size(); ++missing) {
      Machine machine = WithFunctions(OneSwitchOf(P5en(), 2), functions);
      machine.nics[missing].name = "";
      EXPECT_EQ(ScannedHost(machine).Groups(), expected[missing]);
    }
  }
}

TEST(Grouping, TheTwoPortsOfOneCardShareItsLink) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.provider_model = "verbs";
  machine.nics = {machine.nics[0], machine.nics[0]};
  machine.nics[1].path.back() = '1';
  machine.nics[1].name = "second";
  const ScannedHost scanned(machine);
  EXPECT_THAT(scanned.Groups(), ElementsAre("4f+4f by 53"));
  EXPECT_EQ(scanned.Xml(), "");
}

TEST(Platform, FollowsFromTheInstanceType) {
  struct Case {
    const char* product;
    double latency;
    bool hides_switches;
    bool has_nics_without_gpu;
    size_t defaults;
  };
  for (const Case& expected : std::vector<Case>{{"p3dn.24xlarge", 150, false, false, 0},
                                                {"p4d.24xlarge", 75, true, false, 2},
                                                {"p4de.24xlarge", 75, true, false, 2},
                                                {"p5.4xlarge", 75, false, false, 0},
                                                {"P5.48xlarge", 75, false, false, 5},
                                                {"p5e.48xlarge", 75, false, false, 5},
                                                {"p5en.48xlarge", 35, false, false, 6},
                                                {"p6-b200.48xlarge", 35, false, false, 6},
                                                {"p6-b300.48xlarge", 35, false, false, 5},
                                                {"p6e-gb200.36xlarge", 35, false, true, 5},
                                                {"p10.48xlarge", 35, false, false, 5},
                                                {"g7e.48xlarge", 35, false, false, 2},
                                                {"c5n.18xlarge", 0, false, false, 0},
                                                {"", 0, false, false, 0}}) {
    SCOPED_TRACE(expected.product);
    const init::Platform platform = init::PlatformOf(expected.product);
    EXPECT_EQ(platform.latency_microseconds, expected.latency);
    EXPECT_EQ(platform.hides_pci_switches, expected.hides_switches);
    EXPECT_EQ(platform.has_nics_without_gpu, expected.has_nics_without_gpu);
    EXPECT_EQ(nccl::PlatformDefaults(platform).size(), expected.defaults);
  }
}

}  // namespace
}  // namespace weft::test
