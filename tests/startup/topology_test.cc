// Which NICs make a device, and what NCCL is told of its place.

#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "fabric/sysfs.h"
#include "protocols/startup/platform.h"
#include "protocols/startup/topology_file.h"
#include "tests/startup/on_machine.h"

namespace weft::test {
namespace {

using fabric::Hardware;
using fabric::RailGroup;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::StartsWith;
using Strings = std::vector<std::string>;

std::string BusOf(const std::string& pci_path) {
  return std::string(fabric::PciAddressIn(pci_path).substr(5, 2));
}

// A machine's survey, and its NICs as discovery would give them.
struct Surveyed {
  explicit Surveyed(const Machine& machine)
      : tree(machine), host(fabric::Host::Survey(tree.root())) {
    for (const fabric::Adapter& adapter : host.adapters) {
      if (adapter.name.empty()) continue;
      nics.push_back({.name = adapter.name,
                      .profile = fabric::ProfileOf(adapter.hardware),
                      .pci_path = adapter.pci_path,
                      .megabits_per_second = 100000});
    }
  }

  // "4f+50 (51) by 53": the buses of a group's NICs, of those that it misses, and of its GPUs.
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
    return startup::TopologyFor(GroupByGpu(nics, host, rules), host, rules.switches_are_hidden);
  }

  Tree tree;
  fabric::Host host;
  std::vector<fabric::Nic> nics;
};

// Only the first switch, for a case that needs no more.
Machine OneSwitchOf(Machine machine, size_t gpus) {
  machine.gpus.resize(gpus);
  machine.nics.resize(4);
  machine.usable_nics = 4;
  return machine;
}

Machine WithFunctions(Machine machine, const std::vector<int>& functions) {
  for (size_t i = 0; i < functions.size(); ++i) machine.nics[i].function = functions[i];
  return machine;
}

std::string Cpu(int numa_node, const std::string& content) {
  return absl::StrFormat(
      R"(<cpu numaid="%d" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">%s</cpu>)",
      numa_node, content);
}

std::string System(const std::string& first_cpu, const std::string& second_cpu) {
  return R"(<system version="1">)" + Cpu(0, first_cpu) + Cpu(1, second_cpu) + "</system>";
}

// A switch, with the links of those NICs widened.
std::string Widened(int hub, const std::vector<int>& nics, int gigatransfers, int lanes) {
  std::string xml = absl::StrFormat(R"(<pci busid="0000:%02x:00.0">)", hub);
  for (const int nic : nics) {
    xml += absl::StrFormat(
        R"(<pci busid="0000:%02x:00.0" link_speed="%d.0 GT/s PCIe" link_width="%d"></pci>)", nic,
        gigatransfers, lanes);
  }
  return xml + "</pci>";
}

// Each of the four NICs on a switch has 8 lanes.
std::string P5Xml(int lanes_on_second_switch = 32) {
  const auto hub = [](int bus, int lanes = 32) { return Widened(bus, {bus + 10}, 16, lanes); };
  return System(hub(0x45) + hub(0x56, lanes_on_second_switch) + hub(0x67) + hub(0x78),
                hub(0x89) + hub(0x9a) + hub(0xab) + hub(0xbc));
}

std::string P5enXml() {
  const auto couple = [](int number, int nic, int gpu) {
    return absl::StrFormat(
        R"(<pci busid="fffe:%02x:00.0" class="0x060400" vendor="0x0" device="0x0" )"
        R"(subsystem_vendor="0x0" subsystem_device="0x0" link_speed="32.0 GT/s PCIe" link_width="16">)"
        R"(<pci busid="0000:%02x:00.0" link_speed="32.0 GT/s PCIe" link_width="16"></pci>)"
        R"(<pci busid="0000:%02x:00.0"></pci></pci>)",
        number, nic, gpu);
  };
  const auto hub = [&couple](int number, int bus) {
    return absl::StrFormat(R"(<pci busid="0000:%02x:00.0">%s%s</pci>)", bus,
                           couple(2 * number, bus + 16, bus + 20),
                           couple(2 * number + 1, bus + 18, bus + 21));
  };
  return System(hub(0, 0x45) + hub(1, 0x5e), hub(2, 0x77) + hub(3, 0x90));
}

std::string P4dXml() {
  const auto hub = [](int bus) {
    return absl::StrFormat(
        R"(<pci busid="ffff:%1$02x:00.0" class="0x060400" vendor="0x0" device="0x0" )"
        R"(subsystem_vendor="0x0" subsystem_device="0x0" link_speed="8.0 GT/s PCIe" link_width="16">)"
        R"(<pci busid="0000:%1$02x:1b.0"></pci>)"
        R"(<pci busid="0000:%1$02x:1c.0"></pci><pci busid="0000:%1$02x:1d.0"></pci></pci>)",
        bus);
  };
  return System(hub(0x10) + hub(0x20), hub(0x90) + hub(0xa0));
}

TEST(Survey, FindsTheGpusAndEveryRdmaNicEvenWithoutADriver) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.nics[2].name = "";
  const Surveyed node(machine);
  const std::string hub = node.tree.root() / "sys/devices/pci0000:44/0000:44:00.0/0000:45:00.0/";
  EXPECT_EQ(node.host.product, "p5.48xlarge");
  EXPECT_EQ(node.host.boot_id, machine.boot_id);
  EXPECT_THAT(node.host.gpus, ElementsAre(hub + "0000:46:01.4/0000:53:00.0"));
  const auto efa = [&hub](const char* path, const char* name, int function) {
    return testing::FieldsAre(hub + path, Hardware::kEfa, name, function);
  };
  EXPECT_THAT(node.host.adapters, ElementsAre(efa("0000:46:01.0/0000:4f:00.0", "rdmap0", 0),
                                              efa("0000:46:01.1/0000:50:00.0", "rdmap1", 1),
                                              efa("0000:46:01.2/0000:51:00.0", "", 0),
                                              efa("0000:46:01.3/0000:52:00.0", "rdmap3", 1)));
}

TEST(Survey, KnowsFromWhichKernelAForkCopiesPinnedPages) {
  for (const auto& [kernel, copies] : {std::pair("4.18.0-553.el8", false),
                                       {"5.9.16", false},
                                       {"5.12.19", false},
                                       {"5.13-rc1", true},
                                       {"6.1.0", true},
                                       {"", false}}) {
    EXPECT_EQ(Surveyed({.kernel = kernel}).host.copies_pinned_pages_at_fork, copies) << kernel;
  }
}

TEST(Grouping, P4dHasItsSwitchesPutBack) {
  const Surveyed node(P4d());
  EXPECT_THAT(node.Groups({1, true}),
              ElementsAre("10 by 10 by 10", "20 by 20 by 20", "90 by 90 by 90", "a0 by a0 by a0"));
  EXPECT_EQ(node.Xml({1, true}), P4dXml());
  const std::array nics = {&node.nics[0], &node.nics[1], &node.nics[2], &node.nics[3]};
  EXPECT_EQ(startup::TopologyFor(fabric::GroupInRows(nics, 1), node.host, true), P4dXml());
  EXPECT_THAT(node.Groups({1, false}), ElementsAre("10", "20", "90", "a0"));
}

TEST(Grouping, P5HasFourRailsForEachGpu) {
  const Surveyed node(P5());
  EXPECT_THAT(node.Groups(),
              ElementsAre("4f+50+51+52 by 53", "60+61+62+63 by 64", "71+72+73+74 by 75",
                          "82+83+84+85 by 86", "93+94+95+96 by 97", "a4+a5+a6+a7 by a8",
                          "b5+b6+b7+b8 by b9", "c6+c7+c8+c9 by ca"));
  EXPECT_EQ(node.Xml(), P5Xml());
}

TEST(Grouping, P5enSharesEachSwitchBetweenTwoGpus) {
  const Surveyed node(P5en());
  EXPECT_THAT(node.Groups(),
              ElementsAre("55+56 by 59 by 5a", "57+58 by 59 by 5a", "6e+6f by 72 by 73",
                          "70+71 by 72 by 73", "87+88 by 8b by 8c", "89+8a by 8b by 8c",
                          "a0+a1 by a4 by a5", "a2+a3 by a4 by a5"));
  EXPECT_EQ(node.Xml(), P5enXml());
}

TEST(Grouping, NicsThatMeetTheirGpusOnlyInTheCpuStayAloneAndNeedNoFile) {
  const Surveyed node(Slingshot());
  EXPECT_THAT(node.Groups(), ElementsAre("01", "42", "81", "c2"));
  EXPECT_EQ(node.Xml(), "");
}

TEST(Grouping, NoGroupHasMoreRailsThanTheProtocolCanUse) {
  const Surveyed node(OneSwitchOf(P5(), 1));
  EXPECT_THAT(node.Groups({3}), ElementsAre("4f+50 by 53", "51+52 by 53"));
  EXPECT_THAT(node.Groups({1}), ElementsAre("4f by 53", "50 by 53", "51 by 53", "52 by 53"));
  EXPECT_EQ(node.Xml({1}), "");
}

TEST(Grouping, EachRailHasTheSameFunctionHoweverTheHypervisorOrdersThem) {
  const auto p5 = [](const std::vector<int>& functions, size_t most_rails = 8) {
    return Surveyed(WithFunctions(OneSwitchOf(P5(), 1), functions)).Groups({most_rails});
  };
  EXPECT_THAT(p5({1, 0, 1, 0}), ElementsAre("50+4f+52+51 by 53"));
  EXPECT_THAT(p5({0, 0, 1, 1}), ElementsAre("4f+51+50+52 by 53"));
  EXPECT_THAT(p5({0, 0, 0, 0}), ElementsAre("4f+50+51+52 by 53"));
  EXPECT_THAT(p5({1, 1, 0, 0}, 1), ElementsAre("51 by 53", "4f by 53", "52 by 53", "50 by 53"));
  EXPECT_THAT(Surveyed(WithFunctions(OneSwitchOf(P5en(), 2), {0, 0, 1, 1})).Groups(),
              ElementsAre("55+57 by 59 by 5a", "56+58 by 59 by 5a"));
}

TEST(Grouping, AMissingNicLeavesTheOtherGroupAsOnASoundHost) {
  const std::vector<Strings> expected = {{"56 (55) by 59 by 5a", "57+58 by 59 by 5a"},
                                         {"55 (56) by 59 by 5a", "57+58 by 59 by 5a"},
                                         {"55+56 by 59 by 5a", "58 (57) by 59 by 5a"},
                                         {"55+56 by 59 by 5a", "57 (58) by 59 by 5a"}};
  for (const std::vector<int>& functions : {std::vector{0, 1, 0, 1}, {0, 0, 0, 0}}) {
    for (size_t missing = 0; missing < expected.size(); ++missing) {
      Machine machine = WithFunctions(OneSwitchOf(P5en(), 2), functions);
      machine.nics[missing].name = "";
      EXPECT_EQ(Surveyed(machine).Groups(), expected[missing]);
    }
  }
}

TEST(Grouping, TheTwoPortsOfOneCardShareItsLink) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.personality = "verbs";
  machine.nics = {machine.nics[0], machine.nics[0]};
  machine.nics[1].path.back() = '1';
  machine.nics[1].name = "second";
  const Surveyed node(machine);
  EXPECT_THAT(node.Groups(), ElementsAre("4f+4f by 53"));
  EXPECT_EQ(node.Xml(), "");
}

TEST(Platform, FollowsFromTheInstanceType) {
  struct Case {
    const char* product;
    double latency;
    bool hides_switches;
    bool has_stray_nics;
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
    const startup::Platform platform = startup::PlatformOf(expected.product);
    EXPECT_EQ(platform.latency_microseconds, expected.latency);
    EXPECT_EQ(platform.hides_pci_switches, expected.hides_switches);
    EXPECT_EQ(platform.has_stray_nics, expected.has_stray_nics);
    EXPECT_EQ(platform.nccl_defaults.size(), expected.defaults);
  }
}

// "name at address, Mbit/s" for each device, once what all must have in common has been checked.
Strings DevicesOf(TestRank& rank, float latency) {
  int count = 0;
  Must(rank.plugin().Devices(&count));
  Strings devices;
  std::set<uint64_t> guids;
  for (int i = 0; i < count; ++i) {
    nccl::Properties<Plugin::kNewestVersion> device{};
    Must(rank.plugin().GetProperties(i, &device));
    const std::string address(fabric::PciAddressIn(device.pci_path));
    EXPECT_EQ(device.pci_path, std::filesystem::canonical("/sys/bus/pci/devices/" + address));
    EXPECT_EQ(device.latency_microseconds, latency);
    EXPECT_EQ(device.port, 1);
    EXPECT_TRUE(guids.insert(device.guid).second);
    devices.push_back(absl::StrCat(device.name, " at ", address, ", ", device.megabits_per_second));
  }
  return devices;
}

std::string PublishedTopology() { return ContentOf(Variable("NCCL_TOPO_FILE")); }

// Sends large messages over the device until that many NICs have had a share, and gives those.
std::vector<int> NicsCarrying(int device, size_t count) {
  TestRank alice;
  TestRank bob;
  alice.UseDevices({device});
  bob.UseDevices({device});
  const Connection connection(alice, bob, kMiB);
  std::vector<int> carriers;
  Eventually([&] {
    EXPECT_TRUE(connection.Carries(kMiB));
    carriers.clear();
    for (int nic = 0; nic < std::stoi(Variable("SIM_NICS")); ++nic) {
      if (sim::Simulator().CountersOf(nic).bytes_written >= 128 * kKiB) carriers.push_back(nic);
    }
    return carriers.size() >= count;
  });
  return carriers;
}

using Devices = OnMachine;

TEST_F(Devices, OfP4d) {
  On(P4d(), {}, [] {
    TestRank rank;
    EXPECT_THAT(DevicesOf(rank, 75),
                ElementsAre("rdmap0 at 0000:10:1b.0, 100000", "rdmap1 at 0000:20:1b.0, 100000",
                            "rdmap2 at 0000:90:1b.0, 100000", "rdmap3 at 0000:a0:1b.0, 100000"));
    EXPECT_EQ(PublishedTopology(), P4dXml());
    EXPECT_EQ(Variable("NCCL_BUFFSIZE"), "8388608");
    EXPECT_EQ(Variable("NCCL_NVLS_CHUNKSIZE"), "(unset)");
    rank.UseDevices({3});
    EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
    EXPECT_GE(sim::Simulator().CountersOf(3).bytes_sent, kMiB);
  });
}

TEST_F(Devices, OfP5) {
  On(P5(), {}, [] {
    TestRank rank;
    EXPECT_THAT(DevicesOf(rank, 75),
                ElementsAre("rdmap0+rdmap1+rdmap2+rdmap3 at 0000:4f:00.0, 400000",
                            "rdmap4+rdmap5+rdmap6+rdmap7 at 0000:60:00.0, 400000",
                            "rdmap8+rdmap9+rdmap10+rdmap11 at 0000:71:00.0, 400000",
                            "rdmap12+rdmap13+rdmap14+rdmap15 at 0000:82:00.0, 400000",
                            "rdmap16+rdmap17+rdmap18+rdmap19 at 0000:93:00.0, 400000",
                            "rdmap20+rdmap21+rdmap22+rdmap23 at 0000:a4:00.0, 400000",
                            "rdmap24+rdmap25+rdmap26+rdmap27 at 0000:b5:00.0, 400000",
                            "rdmap28+rdmap29+rdmap30+rdmap31 at 0000:c6:00.0, 400000"));
    EXPECT_EQ(PublishedTopology(), P5Xml());
    EXPECT_THAT(NicsCarrying(5, 4), ElementsAre(20, 21, 22, 23));
  });
}

// The simulated NICs say 100 Gbit/s, as p5en's do under an older driver.
TEST_F(Devices, OfP5en) {
  On(P5en(), {}, [] {
    TestRank rank;
    EXPECT_THAT(
        DevicesOf(rank, 35),
        ElementsAre(
            "rdmap0+rdmap1 at 0000:55:00.0, 400000", "rdmap2+rdmap3 at 0000:57:00.0, 400000",
            "rdmap4+rdmap5 at 0000:6e:00.0, 400000", "rdmap6+rdmap7 at 0000:70:00.0, 400000",
            "rdmap8+rdmap9 at 0000:87:00.0, 400000", "rdmap10+rdmap11 at 0000:89:00.0, 400000",
            "rdmap12+rdmap13 at 0000:a0:00.0, 400000", "rdmap14+rdmap15 at 0000:a2:00.0, 400000"));
    EXPECT_EQ(PublishedTopology(), P5enXml());
    EXPECT_EQ(Variable("WEFT_DEFAULTS_FOR_NCCL"),
              "NCCL_PROTO=^LL128 NCCL_BUFFSIZE=8388608 NCCL_P2P_NET_CHUNKSIZE=524288 "
              "NCCL_NVLS_CHUNKSIZE=524288 NCCL_NVLSTREE_MAX_CHUNKSIZE=524288 "
              "NCCL_NET_FORCE_FLUSH=0 NCCL_NETDEVS_POLICY=max:1 NCCL_TOPO_FILE=" +
                  Variable("NCCL_TOPO_FILE"));
    EXPECT_THAT(NicsCarrying(1, 2), ElementsAre(2, 3));
  });
}

TEST_F(Devices, OfSlingshotComeInTheOrderOfTheirAddresses) {
  On(Slingshot(), {}, [] {
    TestRank rank;
    EXPECT_THAT(DevicesOf(rank, 0),
                ElementsAre("cxi3 at 0000:01:00.0, 200000", "cxi2 at 0000:42:00.0, 200000",
                            "cxi1 at 0000:81:00.0, 200000", "cxi0 at 0000:c2:00.0, 200000"));
    EXPECT_EQ(Variable("NCCL_TOPO_FILE"), "(unset)");
    EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
    EXPECT_GE(sim::Simulator().CountersOf(3).bytes_sent, kMiB);
  });
}

TEST_F(Devices, OfSlingshotGetGpuDirectThoughTheyShareNoSwitchWithAGpu) {
  for (const auto& [machine, level] : {std::pair(Slingshot(), "PHB"), {P4d(), "(unset)"}}) {
    On(machine, {}, [&] {
      ShowGpus({machine.gpus.front().Address()});
      const TestRank rank;
      EXPECT_EQ(Variable("NCCL_NET_GDR_LEVEL"), level);
    });
  }
}

TEST_F(Devices, OfAContainerAreThoseBesideItsGpuAndNoneIsMissed) {
  On(Container(), {{"WEFT_REQUIRE", "rails=4,gdr"}}, [] {
    ShowGpus({"0000:75:00.0"});
    TestRank rank;
    EXPECT_THAT(DevicesOf(rank, 75),
                ElementsAre("rdmap0+rdmap1+rdmap2+rdmap3 at 0000:71:00.0, 400000"));
    EXPECT_EQ(PublishedTopology(),
              R"(<system version="1">)" + Cpu(0, Widened(0x67, {0x71}, 16, 32)) + "</system>");
    EXPECT_THAT(NicsCarrying(0, 4), ElementsAre(0, 1, 2, 3));
  });
}

constexpr std::string_view kMissing =
    "the node has NICs that are down or not available to this process: ";

TEST_F(Devices, OfAContainerAreMissedOnlyUpToItsGpusShareOfTheSwitch) {
  Machine machine = OneSwitchOf(P5en(), 2);
  machine.usable_nics = 2;
  On(machine, {}, [] {
    ShowGpus({"0000:5A:00.0"});
    EXPECT_STREQ(TestRank().Properties().name, "rdmap0+rdmap1");
    EXPECT_THAT(Warnings(), IsEmpty());
    ShowGpus({"0000:59:00.0", "0000:5A:00.0"});
    const TestRank with_both;
    EXPECT_THAT(Warnings(), ElementsAre(absl::StrCat(
                                kMissing, "rdmap2 at 0000:57:00.0, rdmap3 at 0000:58:00.0")));
  });
}

TEST_F(Devices, WithoutOneNicOnlyItsOwnIsSlowerAndStillServesAFullOne) {
  On(P5WithoutOneNic(), {}, [] {
    TestRank lame;
    TestRank sound;
    EXPECT_THAT(Warnings(),
                ElementsAre(absl::StrCat(kMissing, "one without a driver at 0000:61:00.0")));
    const Strings devices = DevicesOf(lame, 75);
    ASSERT_EQ(devices.size(), 8);
    EXPECT_EQ(devices[1], "rdmap4+rdmap6+rdmap7 at 0000:60:00.0, 300000");
    EXPECT_EQ(devices[2], "rdmap8+rdmap9+rdmap10+rdmap11 at 0000:71:00.0, 400000");
    EXPECT_EQ(PublishedTopology(), P5Xml(24));
    lame.UseDevices({1});
    EXPECT_TRUE(Connection(lame, sound, kMiB).Carries(kMiB));
    EXPECT_TRUE(Connection(sound, lame, kMiB).Carries(kMiB));
    EXPECT_THAT(Warnings(),
                testing::UnorderedElementsAre(testing::HasSubstr("has 3 and we have 4"),
                                              testing::HasSubstr("has 4 and we have 3")));
  });
}

TEST_F(Devices, ANicIsMissedEvenIfTheUserChoosesTheRails) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.usable_nics = 3;
  On(machine, {{"WEFT_RAILS", "2"}}, [] {
    EXPECT_STREQ(TestRank().Properties().name, "rdmap0+rdmap1");
    EXPECT_THAT(Warnings(), ElementsAre(absl::StrCat(kMissing, "rdmap3 at 0000:52:00.0")));
  });
}

TEST_F(Devices, ANicThatHasLeftTheBusIsMissedByComparingTheGpus) {
  Machine machine = P5();
  machine.gpus.resize(2);
  machine.nics.resize(7);
  machine.usable_nics = 7;
  On(machine, {}, [] {
    const TestRank rank;
    EXPECT_THAT(Warnings(), ElementsAre("a NIC seems to be missing, as some GPUs have fewer beside "
                                        "them than the others: 0000:64:00.0 has 3"));
  });
}

TEST_F(Devices, FollowTheSettings) {
  Machine machine = OneSwitchOf(P5(), 1);
  machine.nics.push_back({.path = "pci0000:f0/0000:f0:01.0", .name = "rdmap4"});
  machine.usable_nics = 5;
  struct Case {
    const char* variable;
    const char* value;
    Strings names;
    float latency = 75;
  };
  const std::string all = "rdmap0+rdmap1+rdmap2+rdmap3";
  const std::vector<Case> cases = {
      {"OFI_NCCL_NET_LATENCY", "20", {all, "rdmap4"}, 20},
      {"OFI_NCCL_SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL", "1", {all}},
      {"OFI_NCCL_FORCE_PRODUCT_NAME", "p6e-gb200.36xlarge", {all}, 35},
      {"OFI_NCCL_FORCE_NUM_RAILS", "2", {"rdmap0+rdmap1", "rdmap4"}},
      {"OFI_NCCL_PROTOCOL", "SENDRECV", {"rdmap0", "rdmap1", "rdmap2", "rdmap3", "rdmap4"}},
      {"WEFT_RAILS", "3", {"rdmap0+rdmap1+rdmap2", "rdmap3+rdmap4"}}};
  On(machine, {}, [&cases] {
    for (const Case& expected : cases) {
      const ScopedVariable setting(expected.variable, expected.value);
      TestRank rank;
      Strings names = DevicesOf(rank, expected.latency);
      for (std::string& name : names) name.resize(name.find(' '));
      EXPECT_EQ(names, expected.names) << expected.variable;
    }
    Export({{"WEFT_RAILS", "8"}, {"WEFT_SKIP_NICS_WITHOUT_ACCEL_AT_SAME_PCI_LEVEL", "1"}});
    EXPECT_STREQ(TestRank().Properties().name, "rdmap0+rdmap1+rdmap2+rdmap3");
  });
}

TEST_F(Devices, HaveOneGuidForAllRanksOfAHostAndAnotherOnTheNextHost) {
  auto line = Must(driver::Line::Pair(kForever));
  const auto guid_on = [&line](const char* boot_id) {
    On({.boot_id = boot_id}, {},
       [&line] { Must(line.second.Write(TestRank().Properties().guid)); });
    return Must(line.first.Read<uint64_t>());
  };
  const uint64_t guid = guid_on("one");
  EXPECT_EQ(guid_on("one"), guid);
  EXPECT_NE(guid_on("another"), guid);
}

TEST_F(Devices, TheUsersTopologyFileWinsAndIsQuestionedOnce) {
  On(OneSwitchOf(P5(), 1), {{"NCCL_TOPO_FILE", "/etc/site.xml"}}, [] {
    const TestRank alice;
    const TestRank bob;
    EXPECT_EQ(Variable("NCCL_TOPO_FILE"), "/etc/site.xml");
    EXPECT_THAT(
        Warnings(),
        ElementsAre(StartsWith("NCCL reads its topology from /etc/site.xml and not from Weft")));
  });
}

}  // namespace
}  // namespace weft::test
