#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::perf {

// Fixed-width, since it goes to the server.
struct Workload {
  enum class Kind : uint32_t {
    kLatency,
    kStream,
    kLoop,
    kRegister,
    kSetup,
    kMemory,
    kPut,
    kGet,
    kSignal,
    kAtomic,
    kMessage,
    kEcho
  };

  Kind kind;
  // Comms, registered regions, or operations in flight.
  uint32_t count;
  // Bytes per message.
  uint64_t size;
};

inline constexpr uint64_t kLargestActiveMessage = 65536;

// "stream:128K:2", and the other forms of WorkloadHelp.
absl::StatusOr<Workload> ParseWorkload(std::string_view text);
// Whether its numbers are within what the program can run.
absl::Status Validate(const Workload& workload);
// In the form that ParseWorkload reads.
std::string NameOf(const Workload& workload);
std::string_view UnitOf(const Workload& workload);
// In that unit, from the seconds for one round trip, or for one operation on each comm.
double FigureOf(const Workload& workload, double seconds);

inline bool IsOneSided(const Workload& workload) { return workload.kind >= Workload::Kind::kPut; }
inline bool SendsActiveMessages(const Workload& workload) {
  return workload.kind >= Workload::Kind::kMessage;
}
// The buffers of one side, roughly.
uint64_t BytesInFlight(const Workload& workload);
bool IsLatency(const Workload& workload);

std::vector<std::string> StandardWorkloads();
std::string WorkloadHelp();

}  // namespace weft::perf
