#include "tests/seeded/layout.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/seeded/plan.h"
#include "tests/seeded/random_choice.h"

namespace weft::seeded {

Layout Layout::Generate(sim::Rng& rng, const Flow& flow, double gpu_probability) {
  Layout layout;
  const bool mixed = gpu_probability != 0 && rng.Chance(0.6);
  for (size_t count = mixed ? 2 + rng.UpTo(1) : 1; count != 0; --count) {
    const bool on_gpu = rng.Chance(gpu_probability);
    layout.regions.push_back({.arena = on_gpu ? 1 + rng.UpTo(kArenas.size() - 2) : 0,
                              .registered_late = on_gpu && rng.Chance(0.6),
                              .size = 1 + rng.UpTo(63)});
  }
  // The first messages use region 0, so that traffic is in flight when the others are first used.
  const size_t in_first_region = LogUniform(rng, flow.messages.size());
  for (const Message& message : flow.messages) {
    const size_t region =
        layout.locations.size() < in_first_region ? 0 : rng.UpTo(layout.regions.size() - 1);
    size_t& size = layout.regions[region].size;
    layout.locations.push_back({region, size});
    size += message.recv_size + 1 + rng.UpTo(32);
  }
  return layout;
}

std::string Layout::Describe() const {
  return absl::StrJoin(regions, " + ", [](std::string* text, const Region& region) {
    absl::StrAppend(text, region.registered_late ? "late " : "", kArenas[region.arena].name);
  });
}

}  // namespace weft::seeded
