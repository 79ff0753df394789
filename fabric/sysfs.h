#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// A PCI path is a resolved folder of sysfs, whose last component is a PCI address.

namespace weft::fabric {

// The first line, or empty if there is no such file.
std::string ReadLine(const std::filesystem::path& file);
// 0 if the file is missing, or holds no positive number.
uint64_t ReadPositiveNumber(const std::filesystem::path& file);
// Sorted. Empty if there is no such folder.
std::vector<std::filesystem::path> EntriesOf(const std::filesystem::path& folder);

// The path of the nearest PCI device at or above `device`, or empty. A virtio NIC, for one, hangs
// below its PCI device.
std::string PciPathOf(const std::filesystem::path& device);
// "0000:4f:00.0". Empty for an empty path.
std::string_view PciAddressIn(std::string_view pci_path);
// The folder of its root bus, and then the path of each PCI device from there down to it.
std::vector<std::string> PciLineageOf(const std::string& pci_path);

}  // namespace weft::fabric
