#include "fabric/host.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "fabric/sysfs.h"

namespace weft::fabric {
namespace {

constexpr std::string_view kNvidia = "0x10de";
constexpr std::string_view kDisplayClass = "0x03";

// EFA and CXI NICs are recognised by their PCI ids, even without a driver.
Hardware HardwareOf(const std::string& vendor, const std::filesystem::path& device) {
  const auto id = [&device] { return ReadLine(device / "device"); };
  if (vendor == "0x1d0f" && id().starts_with("0xefa")) return Hardware::kEfa;
  if ((vendor == "0x17db" && id() == "0x0501") || (vendor == "0x1590" && id() == "0x0371")) {
    return Hardware::kCxi;
  }
  return Hardware::kNone;
}

// Returns the last byte of a GUID such as "e13c:aa01:0000:0301".
int FunctionIn(std::string_view guid) {
  int function = 0;
  return guid.size() > 2 && absl::SimpleHexAtoi(guid.substr(guid.size() - 2), &function) ? function
                                                                                         : 0;
}

bool CopiesPinnedPages(std::string_view kernel_release) {
  const std::vector<std::string_view> parts = absl::StrSplit(kernel_release, absl::ByAnyChar(".-"));
  std::pair<int, int> version;
  return parts.size() >= 2 && absl::SimpleAtoi(parts[0], &version.first) &&
         absl::SimpleAtoi(parts[1], &version.second) && version >= std::pair(5, 13);
}

CpuModel FirstCpuIn(const std::filesystem::path& cpuinfo) {
  std::map<std::string, std::string> fields;
  std::ifstream file(cpuinfo);
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::pair<std::string_view, std::string_view> field = absl::StrSplit(line, ':');
    fields.emplace(absl::StripAsciiWhitespace(field.first),
                   absl::StripAsciiWhitespace(field.second));
  }
  return {fields["vendor_id"], fields["cpu family"], fields["model"]};
}

}  // namespace

Host Host::Survey(const std::filesystem::path& root) {
  Host host{.product = ReadLine(root / "sys/devices/virtual/dmi/id/product_name"),
            .boot_id = ReadLine(root / "proc/sys/kernel/random/boot_id"),
            .copies_pinned_pages_at_fork =
                CopiesPinnedPages(ReadLine(root / "proc/sys/kernel/osrelease")),
            .cpu = FirstCpuIn(root / "proc/cpuinfo")};
  std::map<std::string, Adapter, std::less<>> by_address;
  for (const auto& device : EntriesOf(root / "sys/bus/pci/devices")) {
    const std::string vendor = ReadLine(device / "vendor");
    if (vendor == kNvidia && ReadLine(device / "class").starts_with(kDisplayClass)) {
      host.gpus.push_back(PciPathOf(device));
    } else if (const Hardware hardware = HardwareOf(vendor, device); hardware != Hardware::kNone) {
      by_address[device.filename()] = {PciPathOf(device), hardware};
    }
  }
  for (const auto& [folder, hardware] :
       {std::pair("sys/class/infiniband", Hardware::kVerbs), {"sys/class/cxi", Hardware::kCxi}}) {
    for (const auto& entry : EntriesOf(root / folder)) {
      const std::string path = PciPathOf(entry / "device");
      // Software RDMA is no better than tcp, so it does not count as an RDMA NIC.
      host.has_software_rdma |= path.empty() && hardware == Hardware::kVerbs;
      if (path.empty()) continue;
      Adapter& adapter =
          by_address.emplace(PciAddressIn(path), Adapter{path, hardware}).first->second;
      adapter.name = entry.filename();
      if (adapter.hardware == Hardware::kEfa)
        adapter.function = FunctionIn(ReadLine(entry / "node_guid"));
    }
  }
  for (auto& [address, adapter] : by_address) host.adapters.push_back(std::move(adapter));
  return host;
}

const Adapter* Host::AdapterAt(std::string_view pci_path) const {
  const auto found = std::ranges::find(adapters, pci_path, &Adapter::pci_path);
  return found == adapters.end() ? nullptr : &*found;
}

bool Host::MayBeServedBy(std::string_view family, std::string_view fi_provider) const {
  if (family.empty() || IsNamed(family, fi_provider)) return true;
  if (!IsAllowed(family, fi_provider)) return false;
  if (family == "tcp") return adapters.empty();
  if (family == "verbs" && has_software_rdma) return true;
  return std::ranges::any_of(adapters, [family](const Adapter& adapter) {
    return FamilyOf(ProfileOf(adapter.hardware).provider) == family;
  });
}

}  // namespace weft::fabric
