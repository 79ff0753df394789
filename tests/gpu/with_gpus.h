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
inline bool SendrecvHasGpuDirect() {
  return SimModelName() != "efa-direct" && SimModelName() != "verbs";
}

inline void SimulateGpuProtocols(const std::function<void()>& scenario) {
  Simulate(scenario);
  if (SendrecvHasGpuDirect()) SimulateWith("sendrecv", scenario);
}

// For a scenario that expects a warning which is logged only once per process.
inline void SimulateInChild(const std::function<void()>& scenario) {
  RunInChild([&] { Simulate(scenario); });
}

inline void SimulateGpuProtocolsInChild(const std::function<void()>& scenario) {
  SimulateInChild(scenario);
  if (SendrecvHasGpuDirect()) RunInChild([&] { SimulateWith("sendrecv", scenario); });
}

inline void InjectErrorsOnEveryNic(const sim::InjectedErrors& errors) {
  for (int nic = 0; nic < kNics; ++nic) Simulator().SetInjectedErrors(nic, errors);
}

inline bool HasUnflushedWrites(const TestComm& end) {
  return cuda::Driver().HasUnflushedWrites({end.address(), end.bytes().size()});
}

// Returns the summary line that the latest init logged.
inline std::string TakeSummary() {
  const std::vector<std::string> info_lines = TakeInfoLogs();
  const auto summary =
      std::find_if(info_lines.rbegin(), info_lines.rend(),
                   [](const std::string& text) { return absl::StrContains(text, ", GPUDirect "); });
  return summary == info_lines.rend() ? "" : *summary;
}

}  // namespace weft::test
