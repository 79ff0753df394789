#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::perf {

// Fixed-width, since it goes to the server.
struct Workload {
  enum class Kind : uint32_t { kLatency, kStream, kLoop, kRegister, kSetup, kMemory };

  Kind kind;
  // Comms, or registered regions.
  uint32_t count;
  // Bytes per message.
  uint64_t size;
};

// "stream:128K:2", and the other forms of WorkloadHelp.
absl::StatusOr<Workload> ParseWorkload(std::string_view text);
// Whether its numbers are within what the program can run.
absl::Status Validate(const Workload& workload);
// In the form that ParseWorkload reads.
std::string NameOf(const Workload& workload);
std::string_view UnitOf(const Workload& workload);
// Whether a stream's figure is its bandwidth, rather than its message rate.
bool CountsBytes(const Workload& workload);

std::vector<std::string> StandardWorkloads();
std::string WorkloadHelp();

}  // namespace weft::perf
