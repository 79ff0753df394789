#pragma once

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "tests/cuda/control.h"
#include "tests/rdma/traffic.h"

namespace weft::test {

// Loads the stand-in CUDA driver, and checks that the test frees all of its objects.
class WithGpus : public testing::Test {
 protected:
  void SetUp() override { cuda::Driver().Reset({}); }
  void TearDown() override { EXPECT_EQ(cuda::Driver().OpenObjects(), 0); }
};

struct GpuHost : Host {
  GpuHost(std::initializer_list<int> nics, Memory memory = Memory::kGpu) : Host(nics) {
    UseMemory(memory);
  }
};

// On verbs only rdma has GPUDirect.
inline bool SendrecvReachesGpus() {
  return Personality() != "efa-direct" && Personality() != "verbs";
}

inline void SimulateGpuProtocols(const std::function<void()>& scenario) {
  Simulate(scenario);
  if (SendrecvReachesGpus()) SimulateWith("sendrecv", scenario);
}

// For a scenario that expects a warning which is logged only once per process.
inline void SimulateAfresh(const std::function<void()>& scenario) {
  InChild([&] { Simulate(scenario); });
}

inline void SimulateGpuProtocolsAfresh(const std::function<void()>& scenario) {
  SimulateAfresh(scenario);
  if (SendrecvReachesGpus()) InChild([&] { SimulateWith("sendrecv", scenario); });
}

inline void RefuseOnEveryNic(const sim::Refusals& refusals) {
  for (int nic = 0; nic < kNics; ++nic) Simulator().SetRefusals(nic, refusals);
}

inline bool HasUnflushedWrites(const End& end) {
  return cuda::Driver().HasUnflushedWrites({end.address(), end.bytes().size()});
}

// Returns the summary line that the latest init logged.
inline std::string TakeSummary() {
  const std::vector<std::string> remarks = TakeRemarks();
  const auto summary = std::find_if(remarks.rbegin(), remarks.rend(), [](const std::string& text) {
    return absl::StrContains(text, ", GPUDirect ");
  });
  return summary == remarks.rend() ? "" : *summary;
}

}  // namespace weft::test
