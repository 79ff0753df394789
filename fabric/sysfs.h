#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace weft::fabric {

// The resolved path of the nearest PCI device at or above `device`, or empty. A virtio NIC, for
// one, hangs below its PCI device.
std::string PciPathOf(const std::filesystem::path& device);

// 0 if the file is missing, or holds no positive number.
uint64_t ReadPositiveNumber(const std::filesystem::path& file);

}  // namespace weft::fabric
