#include "tests/sim/provider/hazards.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "tests/sim/provider/world.h"

namespace weft::sim {
namespace {

struct Switch {
  Hazard hazard;
  std::string_view name;
  bool usually_on;
};

constexpr auto kSwitches = std::to_array<Switch>({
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

Hazards InitialHazards(const Personality& personality) {
  Hazards hazards;
  for (const Switch& each : kSwitches) hazards[static_cast<size_t>(each.hazard)] = each.usually_on;
  // Off on cxi, where an abort or a failover would miss its deadline.
  if (personality.family == Family::kCxi)
    hazards.reset(static_cast<size_t>(Hazard::kBlockingClose));
  for (const auto word : std::views::split(Variable("SIM_HAZARDS"), ',')) {
    const auto* named =
        std::ranges::find(kSwitches, std::string_view(word.begin(), word.end()), &Switch::name);
    if (named == kSwitches.end()) {
      RefuseVariable("SIM_HAZARDS", "a list of the names in docs/simulator.md, between commas");
    }
    hazards.set(static_cast<size_t>(named->hazard));
  }
  return hazards;
}

bool IsOn(Hazard hazard) { return TheWorld().hazards[static_cast<size_t>(hazard)]; }

uint32_t Release() { return TheWorld().release != 0 ? TheWorld().release : LoadedRelease(); }

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): as libfabric does
  return value != nullptr ? value : "";
}

bool IsTrue(const char* name, bool otherwise) {
  const std::string_view value = Variable(name);
  if (value == "1" || value == "true" || value == "yes" || value == "on") return true;
  return otherwise && value != "0" && value != "false" && value != "no" && value != "off";
}

}  // namespace weft::sim
