#pragma once

#include <memory>
#include <optional>

#include "cli/check/harness/checked_stream.h"
#include "tests/outage/job_state.h"

namespace weft::test {

// One rank's end of a flow, from listen or connect on. It checks every byte that arrives, and that
// nothing touches a buffer between two of its messages.
class FlowEnd : NonMovable {
 public:
  FlowEnd(TestRank& rank, Flow& flow, bool sending);
  // Tears down in the order of NCCL's abort, with any requests still in flight.
  ~FlowEnd();

  // Makes whatever progress is possible without blocking.
  void Step();

 private:
  Result Establish();
  Result Transfer();
  void RecordArrival();
  void ExpectToKeepFailing();

  TestRank& rank_;
  Flow& flow_;
  const bool sending_;
  Flow::Side& side_;
  void* listener_ = nullptr;
  std::optional<Handle> handle_;
  // Both are null until the connection is established.
  std::unique_ptr<TestComm> comm_;
  std::unique_ptr<check::CheckedStream> stream_;
  Instant next_send_;
  std::optional<Instant> last_arrival_;
};

}  // namespace weft::test
