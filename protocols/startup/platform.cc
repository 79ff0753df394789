#include "protocols/startup/platform.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace weft::startup {
namespace {

enum Trait : unsigned {
  kLargeBuffers = 1,
  kNvls = 2,
  kOneDevicePerGpu = 4,
  kHiddenSwitches = 8,
  kStrayNics = 16,
  kWholeWords = 32,
};

struct Row {
  const char* pattern;
  double latency_microseconds;
  unsigned traits;
  uint64_t least_megabits_per_nic = 0;
};

// The first match wins. The figures are those that AWS ships in aws-ofi-nccl 1.21.1.
constexpr auto kRows = std::to_array<Row>({
    {"p3dn.*", 150, 0},
    {"p4d*.24xlarge", 75, kLargeBuffers | kHiddenSwitches},
    {"p5.4xlarge", 75, 0},
    {"p5.*", 75, kLargeBuffers | kNvls},
    {"p5e.*", 75, kLargeBuffers | kNvls},
    {"p5en.*", 35, kLargeBuffers | kNvls | kOneDevicePerGpu | kWholeWords, 200000},
    {"p6-b200.*", 35, kLargeBuffers | kNvls | kOneDevicePerGpu},
    {"p6e-gb200.*", 35, kLargeBuffers | kNvls | kStrayNics},
    {"p[5-9]*.*", 35, kLargeBuffers | kNvls},
    {"p[1-9][0-9]*.*", 35, kLargeBuffers | kNvls},
    {"g7e.*", 35, kLargeBuffers},
});

struct Variable {
  Trait trait;
  const char* name;
  const char* value;
};

constexpr auto kVariables = std::to_array<Variable>({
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
  const auto* row = std::ranges::find_if(kRows, [&name](const Row& candidate) {
    return fnmatch(candidate.pattern, name.c_str(), 0) == 0;
  });
  if (row == kRows.end()) return {};
  Platform platform{row->latency_microseconds, (row->traits & kHiddenSwitches) != 0,
                    (row->traits & kStrayNics) != 0, row->least_megabits_per_nic,
                    (row->traits & kWholeWords) != 0};
  for (const Variable& variable : kVariables) {
    if ((row->traits & variable.trait) == 0) continue;
    platform.nccl_defaults.push_back(
        {variable.name, variable.value, absl::StrCat("it suits ", Printable(name))});
  }
  return platform;
}

}  // namespace weft::startup
