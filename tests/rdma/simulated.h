#pragma once

#include <functional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "core/settings.h"
#include "tests/sim/virtual_time.h"
#include "tests/support/test_rank.h"

namespace weft::test {

inline std::string SimModelName() { return ReadProcessEnvironment().at("SIM_PERSONALITY"); }

// Runs a scenario in virtual time. A warning that the scenario does not consume fails the test.
inline void SimulateWith(const char* protocol, const std::function<void()>& scenario,
                         sim::Faults faults = {}) {
  SCOPED_TRACE(protocol);
  const ScopedEnv setting("WEFT_PROTOCOL", protocol);
  sim::ForEachSeed(1, {.faults = faults}, [&](uint64_t) {
    TakeWarnings();
    scenario();
    EXPECT_THAT(TakeWarnings(), testing::IsEmpty());
  });
}

inline void Simulate(const std::function<void()>& scenario, sim::Faults faults = {}) {
  SimulateWith("rdma", scenario, faults);
}

inline void SimulateEachProtocol(const std::function<void()>& scenario, sim::Faults faults = {}) {
  Simulate(scenario, faults);
  if (SimModelName() != "efa-direct") SimulateWith("sendrecv", scenario, faults);
}

// Lets the progress thread run for longer than any path probing takes.
inline void LetSettle() { std::this_thread::sleep_for(std::chrono::seconds(7)); }

// Records the writes that land during this object's lifetime.
class WriteLog : NonMovable {
 public:
  WriteLog() {
    sim::Simulator().ObserveWrites(
        [this](const sim::LandedWrite& write) { writes.push_back(write); });
  }
  ~WriteLog() { sim::Simulator().ObserveWrites(nullptr); }

  // Returns the (source NIC, target NIC) pairs of the writes.
  std::set<std::pair<int, int>> Routes() const {
    std::set<std::pair<int, int>> routes;
    for (const auto& write : writes) routes.emplace(write.nic, write.target_nic);
    return routes;
  }
  double ShareOf(int nic) const {
    size_t own = 0;
    size_t all = 0;
    for (const auto& write : writes) {
      all += write.length;
      if (write.nic == nic) own += write.length;
    }
    return static_cast<double>(own) / static_cast<double>(all);
  }

  std::vector<sim::LandedWrite> writes;
};

}  // namespace weft::test
