#include "fabric/sysfs.h"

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

std::string PciPathOf(const std::filesystem::path& device) {
  std::error_code missing;
  for (auto path = std::filesystem::canonical(device, missing); path.has_relative_path();
       path = path.parent_path()) {
    if (IsPciAddress(path.filename().native())) return path;
  }
  return "";
}

uint64_t ReadPositiveNumber(const std::filesystem::path& file) {
  const FileDescriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 32> text{};
  uint64_t number = 0;
  const bool found =
      read(input.get(), text.data(), text.size() - 1) > 0 && absl::SimpleAtoi(text.data(), &number);
  return found ? number : 0;
}

}  // namespace weft::fabric
