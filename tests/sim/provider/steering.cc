// The provider's side of control.h.

#include <utility>

#include "tests/sim/control.h"
#include "tests/sim/provider/closing.h"
#include "tests/sim/provider/delivery.h"
#include "tests/sim/provider/objects.h"
#include "tests/sim/provider/world.h"

namespace weft::sim {
namespace {

class Steering final : public Control {
 public:
  void Reset(uint64_t seed, const Faults& faults) override {
    const std::lock_guard guard(world_.mutex);
    world_.network.Repair();
    if (world_.open_objects == 0) {
      world_.network.Clear();
      world_.last_serial = 0;
      world_.process_of.clear();
      world_.queue_pair_of.clear();
    }
    world_.seed = seed;
    world_.dice = Dice(seed);
    world_.faults = faults;
    world_.trace = 0;
    world_.write_observer = nullptr;
    world_.hit_observer = nullptr;
    world_.hazards = InitialHazards(world_.personality);
    world_.limits = {};
    world_.release = 0;
    ProcessOfThisThread() = 0;
  }

  void SetFaults(const Faults& faults) override {
    const std::lock_guard guard(world_.mutex);
    world_.faults = faults;
  }

  void SetRate(int nic, uint64_t bytes_per_second) override {
    const std::lock_guard guard(world_.mutex);
    world_.network.SetRate(nic, bytes_per_second);
  }

  void SetPath(int one_nic, int other_nic, PathState state) override {
    const std::lock_guard guard(world_.mutex);
    world_.network.SetPath(one_nic, other_nic, state);
  }

  void SetRefusals(int nic, const Refusals& refusals) override {
    const std::lock_guard guard(world_.mutex);
    world_.network.refusals(nic) = refusals;
  }

  void SetHazard(Hazard hazard, bool on) override {
    const std::lock_guard guard(world_.mutex);
    world_.hazards[static_cast<size_t>(hazard)] = on;
  }

  void SetLimits(const Limits& limits) override {
    const std::lock_guard guard(world_.mutex);
    world_.limits = limits;
  }

  void SetRelease(uint32_t major, uint32_t minor) override {
    const std::lock_guard guard(world_.mutex);
    world_.release = FI_VERSION(major, minor);
  }

  void SetProcess(int process) override { ProcessOfThisThread() = process; }

  void Corrupt(const Corruption& corruption) override {
    const std::lock_guard guard(world_.mutex);
    world_.network.Corrupt(corruption);
  }

  void Kill(int nic) override {
    const std::lock_guard guard(world_.mutex);
    for (const auto& [id, endpoint] : world_.endpoints) {
      if (endpoint->place.nic == nic) CutOff(*endpoint);
    }
  }

  void FailOwnPacket(int nic) override {
    const std::lock_guard guard(world_.mutex);
    for (const auto& [id, endpoint] : world_.endpoints) {
      if (endpoint->place.nic != nic) continue;
      if (endpoint->events) {
        ++endpoint->events->errors;
      } else {
        Reject(FI_ENOEQ, "the provider aborts, as an endpoint has no event queue");
      }
    }
  }

  void CloseAbandonedEndpoints() override {
    const std::lock_guard guard(world_.mutex);
    CloseAbandoned();
  }

  void ObserveWrites(std::function<void(const LandedWrite&)> observer) override {
    const std::lock_guard guard(world_.mutex);
    world_.write_observer = std::move(observer);
  }

  void ObserveHits(std::function<void(const Hit&)> observer) override {
    const std::lock_guard guard(world_.mutex);
    world_.hit_observer = std::move(observer);
  }

  Counters CountersOf(int nic) override {
    const std::lock_guard guard(world_.mutex);
    return world_.network.counters(nic);
  }

  uint64_t PollsOf(int nic) override { return world_.polls.at(static_cast<size_t>(nic)); }

  size_t OpenObjects() override {
    const std::lock_guard guard(world_.mutex);
    return world_.open_objects;
  }

  size_t HeapBytes() override {
    const std::lock_guard guard(world_.mutex);
    return HeldBytes();
  }

  uint64_t TraceHash() override {
    const std::lock_guard guard(world_.mutex);
    return world_.trace;
  }

  std::vector<std::string> TakeViolations() override {
    const std::lock_guard guard(world_.mutex);
    return std::exchange(world_.violations, {});
  }

 private:
  World& world_ = TheWorld();
};

}  // namespace
}  // namespace weft::sim

extern "C" [[gnu::visibility("default")]] weft::sim::Control* weft_sim_control() {
  static weft::sim::Steering steering;
  return &steering;
}
