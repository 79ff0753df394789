#include "runtime/init/platform.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace weft::init {
namespace {

enum Trait : unsigned {
  kLargeBuffers = 1,
  kNvls = 2,
  kOneDevicePerGpu = 4,
  kHiddenSwitches = 8,
  kNicsWithoutGpu = 16,
  kAtomic8ByteWrites = 32,
};

struct InstanceType {
  const char* pattern;
  double latency_microseconds;
  unsigned traits;
  uint64_t min_nic_mbps = 0;
};

// The first match wins. The figures are those that AWS ships in aws-ofi-nccl 1.21.1.
constexpr auto kInstanceTypes = std::to_array<InstanceType>({
    {"p3dn.*", 150, 0},
    {"p4d*.24xlarge", 75, kLargeBuffers | kHiddenSwitches},
    {"p5.4xlarge", 75, 0},
    {"p5.*", 75, kLargeBuffers | kNvls},
    {"p5e.*", 75, kLargeBuffers | kNvls},
    {"p5en.*", 35, kLargeBuffers | kNvls | kOneDevicePerGpu | kAtomic8ByteWrites, 200000},
    {"p6-b200.*", 35, kLargeBuffers | kNvls | kOneDevicePerGpu},
    {"p6e-gb200.*", 35, kLargeBuffers | kNvls | kNicsWithoutGpu},
    {"p[5-9]*.*", 35, kLargeBuffers | kNvls},
    {"p[1-9][0-9]*.*", 35, kLargeBuffers | kNvls},
    {"g7e.*", 35, kLargeBuffers},
});

struct TraitVariable {
  Trait trait;
  const char* name;
  const char* value;
};

constexpr auto kTraitVariables = std::to_array<TraitVariable>({
    {kLargeBuffers, "NCCL_BUFFSIZE", "8388608"},
    {kLargeBuffers, "NCCL_P2P_NET_CHUNKSIZE", "524288"},
    {kNvls, "NCCL_NVLS_CHUNKSIZE", "524288"},
    {kNvls, "NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288"},
    {kNvls, "NCCL_NET_FORCE_FLUSH", "0"},
    {kOneDevicePerGpu, "NCCL_NETDEVS_POLICY", "max:1"},
});

}  // namespace

Platform PlatformOf(std::string_view product) {
  const std::string name = absl::AsciiStrToLower(product);
  const auto* type = std::ranges::find_if(kInstanceTypes, [&name](const InstanceType& candidate) {
    return fnmatch(candidate.pattern, name.c_str(), 0) == 0;
  });
  if (type == kInstanceTypes.end()) return {};
  Platform platform{type->latency_microseconds, (type->traits & kHiddenSwitches) != 0,
                    (type->traits & kNicsWithoutGpu) != 0, type->min_nic_mbps,
                    (type->traits & kAtomic8ByteWrites) != 0};
  for (const TraitVariable& variable : kTraitVariables) {
    if ((type->traits & variable.trait) == 0) continue;
    platform.nccl_defaults.push_back(
        {variable.name, variable.value, absl::StrCat("it suits ", Printable(name))});
  }
  return platform;
}

}  // namespace weft::init
