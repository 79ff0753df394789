#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// A PCI path is a resolved sysfs directory whose last component is a PCI address.

namespace weft::fabric {

// Returns the first line, or empty if the file is missing.
std::string ReadLine(const std::filesystem::path& file);
// Returns 0 if the file is missing or holds no positive number.
uint64_t ReadPositiveNumber(const std::filesystem::path& file);
// Returns the sorted entries, or none if the directory is missing.
std::vector<std::filesystem::path> EntriesOf(const std::filesystem::path& directory);

// Returns the path of the nearest PCI device at or above `device`, or empty. A virtio NIC, for
// example, is a child of its PCI device.
std::string PciPathOf(const std::filesystem::path& device);
// Returns the last component, such as "0000:4f:00.0". Empty for an empty path.
std::string_view PciAddressIn(std::string_view pci_path);
// Returns the root bus's directory, then each PCI device's path down to and including `pci_path`.
std::vector<std::string> PciAncestors(const std::string& pci_path);

}  // namespace weft::fabric
