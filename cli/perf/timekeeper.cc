#include "cli/perf/timekeeper.h"

#include <algorithm>

#include "cli/driver/pipe.h"

namespace weft::perf {
namespace {

absl::StatusOr<double> SecondsFor(Timekeeper::Batch batch, uint64_t operations) {
  const Instant start = Clock::now();
  WEFT_RETURN_IF_ERROR(batch(operations));
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

absl::StatusOr<double> Timekeeper::TimeTogether(Batch batch) {
  // The client announces each batch's size, and 0 for the end. The time runs until both are done.
  const auto run = [&](uint64_t operations) -> absl::Status {
    if (client_) WEFT_RETURN_IF_ERROR(Swap(operations).status());
    WEFT_RETURN_IF_ERROR(batch(operations));
    return Swap(0).status();
  };
  if (client_) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, TimeAlone(run));
    WEFT_RETURN_IF_ERROR(Swap(0).status());
    return seconds;
  }
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t operations, Swap(0));
    if (operations == 0) return 0.0;
    WEFT_RETURN_IF_ERROR(run(operations));
  }
}

absl::StatusOr<double> Timekeeper::TimeAlone(Batch batch) const {
  // The first batch touches the buffers, so it says nothing of the pace.
  constexpr uint64_t kFirstBatch = driver::Pipe::kDepth;
  WEFT_RETURN_IF_ERROR(batch(kFirstBatch));
  const double wanted = std::chrono::duration<double>(effort_.time).count();
  uint64_t operations = effort_.operations;
  for (uint64_t trial = kFirstBatch; operations == 0; trial *= 2) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, trial));
    if (seconds < wanted / 8) continue;
    operations =
        std::max(trial, static_cast<uint64_t>(static_cast<double>(trial) * wanted / seconds));
  }
  WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, operations));
  return seconds / static_cast<double>(operations);
}

}  // namespace weft::perf
