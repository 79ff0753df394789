#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "core/clock.h"
#include "core/pinned.h"
#include "core/status.h"

namespace weft::perf {

// How long to measure: a fixed number of operations, or else about `time`.
struct Effort {
  Duration time;
  uint64_t operations = 0;
  // Both sides call it between two stretches of that time, to let other measurements have theirs.
  std::function<absl::Status()> give_way = [] { return absl::OkStatus(); };
};

// One of the two processes of a measurement. The client leads and keeps the time.
class Timekeeper : Pinned {
 public:
  // Runs `operations` operations.
  using Batch = absl::FunctionRef<absl::Status(uint64_t operations)>;

  bool client() const { return client_; }

  // Sends a word each way, and so is a barrier. It goes through what is measured, since that may
  // need calls to finish what it has begun.
  virtual absl::StatusOr<uint64_t> Swap(uint64_t word) = 0;

  // Warms up, then times `batch` on both sides. Gives the client the seconds per operation.
  absl::StatusOr<double> TimeTogether(Batch batch);
  // The same for work that only this side does, in one stretch.
  absl::StatusOr<double> TimeAlone(Batch batch) const;

 protected:
  Timekeeper(bool client, Effort effort) : client_(client), effort_(std::move(effort)) {}
  ~Timekeeper() = default;

 private:
  absl::StatusOr<double> TimeInStretches(Batch batch);

  const bool client_;
  const Effort effort_;
};

}  // namespace weft::perf
