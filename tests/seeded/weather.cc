#include "tests/seeded/weather.h"

#include <utility>

namespace weft::seeded {

Weather::~Weather() {
  for (std::thread& thread : threads_) thread.join();
}

void Weather::Begin(const Outage& outage) {
  threads_.emplace_back([this, &outage] { Play(outage); });
}

void Weather::Clear() {
  clear_ = true;
  for (const Outage* outage : std::exchange(in_force_, {})) Update(*outage);
}

void Weather::Play(const Outage& outage) {
  for (size_t spell = 0; spell < outage.spells; ++spell) {
    std::this_thread::sleep_for(spell == 0 ? outage.delay : outage.gap);
    if (clear_) return;
    in_force_.push_back(&outage);
    Update(outage);
    if (!outage.length) return;
    std::this_thread::sleep_for(*outage.length);
    in_force_.remove(&outage);
    Update(outage);
  }
}

void Weather::Update(const Outage& changed) {
  for (const Path& path : changed.paths) {
    sim::PathState state = sim::PathState::kOpen;
    for (const Outage* outage : in_force_) {
      if (outage->paths.contains(path)) state = outage->state;
    }
    sim::Simulator().SetPath(path.first, path.second, state);
  }
}

}  // namespace weft::seeded
