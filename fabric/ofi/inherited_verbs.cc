#include "fabric/ofi/inherited_verbs.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace weft::fabric {

bool HasInheritedVerbsDevice() {
  static const pid_t kFirstToAsk = getpid();
  if (kFirstToAsk == getpid()) return false;
  std::error_code error;
  const std::filesystem::directory_iterator descriptors("/proc/self/fd", error);
  return std::ranges::any_of(descriptors, [&error](const auto& descriptor) {
    return read_symlink(descriptor, error).native().starts_with("/dev/infiniband/uverbs");
  });
}

}  // namespace weft::fabric
