#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "core/clock.h"
#include "core/non_movable.h"
#include "core/status.h"

namespace weft::perf {

// How long to measure: exactly `operations`, or about `time` if that is 0.
struct RunLength {
  Duration time;
  uint64_t operations = 0;
  // Both sides call this between time slices, to let the other candidates run.
  std::function<absl::Status()> yield = [] { return absl::OkStatus(); };
};

// Times batches of operations on one side of a measurement. The client chooses the batch sizes and
// reads the clock.
class BenchTimer : NonMovable {
 public:
  // Runs `operations` operations.
  using Batch = absl::FunctionRef<absl::Status(uint64_t operations)>;

  bool client() const { return client_; }

  // Exchanges a word with the peer, which is also a barrier. It uses the transport under test,
  // since that may need polling to finish earlier operations.
  virtual absl::StatusOr<uint64_t> Exchange(uint64_t word) = 0;

  // Warms up, then times `batch` on both sides. On the client, returns the seconds per operation.
  absl::StatusOr<double> TimeBothSides(Batch batch);
  // Like TimeBothSides, for work that only this side does. Runs in a single time slice.
  absl::StatusOr<double> TimeLocal(Batch batch) const;

 protected:
  BenchTimer(bool client, RunLength length) : client_(client), length_(std::move(length)) {}
  ~BenchTimer() = default;

 private:
  absl::StatusOr<double> TimeInSlices(Batch batch);

  const bool client_;
  const RunLength length_;
};

}  // namespace weft::perf
