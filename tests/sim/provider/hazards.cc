#include "tests/sim/provider/hazards.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "tests/sim/provider/sim_state.h"

namespace weft::sim {
namespace {

struct HazardInfo {
  Hazard hazard;
  std::string_view name;
  bool on_by_default;
};

constexpr auto kHazardTable = std::to_array<HazardInfo>({
    {Hazard::kBlockingClose, "blocking-close", true},
    {Hazard::kUnsafeClose, "unsafe-close", true},
    {Hazard::kUnsafeDisconnect, "unsafe-disconnect", true},
    {Hazard::kCachedKeys, "cached-keys", true},
    {Hazard::kShortDmaBufs, "short-dma-bufs", true},
    {Hazard::kDeadQueuePairs, "dead-queue-pairs", false},
    {Hazard::kBlockingConnects, "blocking-connects", false},
    {Hazard::kStallAfterLoss, "stall-after-loss", false},
});

uint32_t LoadedRelease() {
  static const uint32_t kRelease = reinterpret_cast<decltype(&fi_version)>(
      dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), "fi_version"))();
  return kRelease;
}

}  // namespace

Hazards InitialHazards(const ProviderModel& model) {
  Hazards hazards;
  for (const HazardInfo& each : kHazardTable)
    hazards[static_cast<size_t>(each.hazard)] = each.on_by_default;
  // Off on cxi, where an abort or a failover would miss its deadline.
  if (model.family == Family::kCxi) hazards.reset(static_cast<size_t>(Hazard::kBlockingClose));
  for (const auto word : std::views::split(GetEnv("SIM_HAZARDS"), ',')) {
    const auto* named = std::ranges::find(kHazardTable, std::string_view(word.begin(), word.end()),
                                          &HazardInfo::name);
    if (named == kHazardTable.end()) {
      DieOnBadEnv("SIM_HAZARDS", "a list of the names in docs/simulator.md, between commas");
    }
    hazards.set(static_cast<size_t>(named->hazard));
  }
  return hazards;
}

bool IsEnabled(Hazard hazard) { return State().hazards[static_cast<size_t>(hazard)]; }

uint32_t SimulatedRelease() { return State().release != 0 ? State().release : LoadedRelease(); }

std::string_view GetEnv(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): as libfabric does
  return value != nullptr ? value : "";
}

bool EnvBool(const char* name, bool default_value) {
  const std::string_view value = GetEnv(name);
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  return default_value && value != "0" && value != "false" && value != "no" && value != "off";
}

}  // namespace weft::sim
