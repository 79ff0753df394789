#pragma once

// The topology files that NCCL should get on each kind of machine.

#include "absl/strings/str_format.h"
#include "tests/init/machines.h"

namespace weft::test {

// Only the first switch, for a case that needs no more.
inline Machine OneSwitchOf(Machine machine, size_t gpus) {
  machine.gpus.resize(gpus);
  machine.nics.resize(4);
  machine.usable_nics = 4;
  return machine;
}

inline std::string Cpu(int numa_node, const std::string& content) {
  return absl::StrFormat(
      R"(<cpu numaid="%d" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">%s</cpu>)",
      numa_node, content);
}

inline std::string System(const std::string& first_cpu, const std::string& second_cpu) {
  return R"(<system version="1">)" + Cpu(0, first_cpu) + Cpu(1, second_cpu) + "</system>";
}

// The XML of a switch, with the link speed and width overridden for the NICs on the buses `nics`.
inline std::string WidenedSwitch(int pci_switch, const std::vector<int>& nics, int gigatransfers,
                                 int lanes) {
  std::string xml = absl::StrFormat(R"(<pci busid="0000:%02x:00.0">)", pci_switch);
  for (const int nic : nics) {
    xml += absl::StrFormat(
        R"(<pci busid="0000:%02x:00.0" link_speed="%d.0 GT/s PCIe" link_width="%d"></pci>)", nic,
        gigatransfers, lanes);
  }
  return xml + "</pci>";
}

// Each of the four NICs on a switch has 8 lanes.
inline std::string P5Xml(int lanes_on_second_switch = 32) {
  const auto pci_switch = [](int bus, int lanes = 32) {
    return WidenedSwitch(bus, {bus + 10}, 16, lanes);
  };
  return System(pci_switch(0x45) + pci_switch(0x56, lanes_on_second_switch) + pci_switch(0x67) +
                    pci_switch(0x78),
                pci_switch(0x89) + pci_switch(0x9a) + pci_switch(0xab) + pci_switch(0xbc));
}

inline std::string P5enXml() {
  const auto gpu_nic_pair = [](int number, int nic, int gpu) {
    return absl::StrFormat(
        R"(<pci busid="fffe:%02x:00.0" class="0x060400" vendor="0x0" device="0x0" )"
        R"(subsystem_vendor="0x0" subsystem_device="0x0" link_speed="32.0 GT/s PCIe" link_width="16">)"
        R"(<pci busid="0000:%02x:00.0" link_speed="32.0 GT/s PCIe" link_width="16"></pci>)"
        R"(<pci busid="0000:%02x:00.0"></pci></pci>)",
        number, nic, gpu);
  };
  const auto pci_switch = [&gpu_nic_pair](int number, int bus) {
    return absl::StrFormat(R"(<pci busid="0000:%02x:00.0">%s%s</pci>)", bus,
                           gpu_nic_pair(2 * number, bus + 16, bus + 20),
                           gpu_nic_pair(2 * number + 1, bus + 18, bus + 21));
  };
  return System(pci_switch(0, 0x45) + pci_switch(1, 0x5e),
                pci_switch(2, 0x77) + pci_switch(3, 0x90));
}

inline std::string P4dXml() {
  const auto pci_switch = [](int bus) {
    return absl::StrFormat(
        R"(<pci busid="ffff:%1$02x:00.0" class="0x060400" vendor="0x0" device="0x0" )"
        R"(subsystem_vendor="0x0" subsystem_device="0x0" link_speed="8.0 GT/s PCIe" link_width="16">)"
        R"(<pci busid="0000:%1$02x:1b.0"></pci>)"
        R"(<pci busid="0000:%1$02x:1c.0"></pci><pci busid="0000:%1$02x:1d.0"></pci></pci>)",
        bus);
  };
  return System(pci_switch(0x10) + pci_switch(0x20), pci_switch(0x90) + pci_switch(0xa0));
}

}  // namespace weft::test
