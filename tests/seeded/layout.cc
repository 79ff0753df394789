#include "tests/seeded/layout.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/seeded/draw.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {

Layout Layout::Draw(sim::Dice& dice, const Flow& flow, double chance_of_gpu) {
  Layout layout;
  const bool mixed = chance_of_gpu != 0 && dice.Chance(0.6);
  for (size_t count = mixed ? 2 + dice.UpTo(1) : 1; count != 0; --count) {
    const bool on_gpu = dice.Chance(chance_of_gpu);
    layout.regions.push_back({.arena = on_gpu ? 1 + dice.UpTo(kArenas.size() - 2) : 0,
                              .late = on_gpu && dice.Chance(0.6),
                              .size = 1 + dice.UpTo(63)});
  }
  // The first messages use region 0, so that traffic is in flight when the others are first used.
  const size_t in_first_region = AnyMagnitude(dice, flow.messages.size());
  for (const Message& message : flow.messages) {
    const size_t region =
        layout.places.size() < in_first_region ? 0 : dice.UpTo(layout.regions.size() - 1);
    size_t& size = layout.regions[region].size;
    layout.places.push_back({region, size});
    size += message.room + 1 + dice.UpTo(32);
  }
  return layout;
}

std::string Layout::Describe() const {
  return absl::StrJoin(regions, " + ", [](std::string* text, const Region& region) {
    absl::StrAppend(text, region.late ? "late " : "", kArenas[region.arena].name);
  });
}

}  // namespace weft::seeded
