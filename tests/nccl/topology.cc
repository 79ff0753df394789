#include "tests/nccl/topology.h"

#include <gtest/gtest.h>

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/nccl/cuda/pci.h"

namespace weft::nccl_rig {
namespace {

constexpr std::string_view kSwitchClass = "0x060400";
constexpr std::string_view kGpuClass = "0x030200";
constexpr std::string_view kNicClass = "0x020000";

std::string PciDevice(std::string_view address, std::string_view kind, std::string_view inside) {
  return absl::StrFormat(
      R"(<pci busid="%s" class="%s" vendor="0x10de" device="0x0" subsystem_vendor="0x0" )"
      R"(subsystem_device="0x0" link_speed="32.0 GT/s PCIe" link_width="16">%s</pci>)",
      absl::AsciiStrToLower(address), kind, inside);
}

std::string SwitchWith(int gpu, std::string_view nic) {
  const std::string gpu_node = absl::StrFormat(
      R"(<gpu dev="%d" sm="%d%d"><nvlink target="0000:f0:00.0" count="12" tclass="0x068000"/></gpu>)",
      gpu, kComputeMajor, kComputeMinor);
  const std::string nic_node = absl::StrFormat(R"(<nic><net name="%s"/></nic>)", nic);
  return PciDevice(absl::StrFormat("0000:c%x:00.0", gpu), kSwitchClass,
                   PciDevice(PciAddressOfGpu(gpu), kGpuClass, gpu_node) +
                       PciDevice(absl::StrFormat("0000:d%x:00.0", gpu), kNicClass, nic_node));
}

}  // namespace

std::string WriteTopology(const std::vector<std::string>& nics) {
  std::string path = absl::StrCat(testing::TempDir(), "/topology-", getpid(), ".xml");
  std::ofstream file(path);
  file << R"(<system version="1"><cpu numaid="0" affinity="0" arch="x86_64" )"
       << R"(vendor="AuthenticAMD" familyid="175" modelid="1">)" << '\n';
  for (size_t gpu = 0; gpu < nics.size(); ++gpu) {
    file << SwitchWith(static_cast<int>(gpu), nics[gpu]) << '\n';
  }
  file << "</cpu></system>\n";
  return path;
}

}  // namespace weft::nccl_rig
