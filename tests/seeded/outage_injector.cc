#include "tests/seeded/outage_injector.h"

#include <utility>

namespace weft::seeded {

OutageInjector::~OutageInjector() {
  for (std::thread& thread : threads_) thread.join();
}

void OutageInjector::Start(const Outage& outage) {
  threads_.emplace_back([this, &outage] { Run(outage); });
}

void OutageInjector::Clear() {
  cleared_ = true;
  for (const Outage* outage : std::exchange(active_, {})) ApplyPathStates(*outage);
}

void OutageInjector::Run(const Outage& outage) {
  for (size_t repeat = 0; repeat < outage.repeats; ++repeat) {
    std::this_thread::sleep_for(repeat == 0 ? outage.delay : outage.gap);
    if (cleared_) return;
    active_.push_back(&outage);
    ApplyPathStates(outage);
    if (!outage.length) return;
    std::this_thread::sleep_for(*outage.length);
    active_.remove(&outage);
    ApplyPathStates(outage);
  }
}

void OutageInjector::ApplyPathStates(const Outage& changed) {
  for (const Path& path : changed.paths) {
    sim::PathState state = sim::PathState::kOpen;
    for (const Outage* outage : active_) {
      if (outage->paths.contains(path)) state = outage->state;
    }
    sim::Simulator().SetPath(path.first, path.second, state);
  }
}

}  // namespace weft::seeded
