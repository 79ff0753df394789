#include "fabric/topo/sysfs.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "core/file_descriptor.h"

namespace weft::fabric {
namespace {

bool IsPciAddress(std::string_view name) {
  return std::ranges::equal(name, std::string_view("xxxx:xx:xx.x"),
                            [](unsigned char c, unsigned char form) {
                              return form == 'x' ? absl::ascii_isxdigit(c) : c == form;
                            });
}

}  // namespace

std::string ReadLine(const std::filesystem::path& file) {
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 256> text{};
  if (read(input.get(), text.data(), text.size() - 1) <= 0) return "";
  const std::string_view all = text.data();
  return std::string(all.substr(0, all.find('\n')));
}

uint64_t ReadPositiveNumber(const std::filesystem::path& file) {
  uint64_t number = 0;
  return absl::SimpleAtoi(ReadLine(file), &number) ? number : 0;
}

std::vector<std::filesystem::path> EntriesOf(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::string PciPathOf(const std::filesystem::path& device) {
  std::error_code missing;
  for (auto path = std::filesystem::canonical(device, missing); path.has_relative_path();
       path = path.parent_path()) {
    if (IsPciAddress(path.filename().native())) return path;
  }
  return "";
}

std::string_view PciAddressIn(std::string_view pci_path) {
  return pci_path.substr(pci_path.rfind('/') + 1);
}

std::vector<std::string> PciAncestors(const std::string& pci_path) {
  if (pci_path.empty()) return {};
  std::vector<std::string> ancestors = {pci_path};
  while (IsPciAddress(PciAddressIn(ancestors.back()))) {
    ancestors.push_back(std::filesystem::path(ancestors.back()).parent_path());
  }
  std::ranges::reverse(ancestors);
  return ancestors;
}

}  // namespace weft::fabric
