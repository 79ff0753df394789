#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::perf {

// The fields are fixed-width, since the struct is sent to the server.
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
  // The number of comms, registered regions, or operations in flight.
  uint32_t count;
  // Bytes per message.
  uint64_t size;
};

inline constexpr uint64_t kMaxActiveMessageSize = 65536;

// Parses a workload such as "stream:128K:2". WorkloadHelp lists the syntax.
absl::StatusOr<Workload> ParseWorkload(std::string_view text);
// Checks that the size and count are within the supported limits.
absl::Status Validate(const Workload& workload);
// Returns the text that ParseWorkload accepts.
std::string NameOf(const Workload& workload);
std::string_view UnitOf(const Workload& workload);
// Converts the seconds for one round trip, or for one operation on each comm, to UnitOf(workload).
double ToWorkloadUnit(const Workload& workload, double seconds);

inline bool IsOneSided(const Workload& workload) { return workload.kind >= Workload::Kind::kPut; }
inline bool SendsActiveMessages(const Workload& workload) {
  return workload.kind >= Workload::Kind::kMessage;
}
// The approximate buffer memory of one side.
uint64_t BytesInFlight(const Workload& workload);
bool IsLatency(const Workload& workload);

std::vector<std::string> StandardWorkloads();
std::string WorkloadHelp();

}  // namespace weft::perf
