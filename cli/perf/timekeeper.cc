#include "cli/perf/timekeeper.h"

#include <algorithm>

#include "cli/driver/pipe.h"

namespace weft::perf {
namespace {

// Slices are short because a shared host's speed changes within tens of milliseconds.
constexpr double kSecondsPerStretch = 0.005;
// The first batch faults the buffers in, so it is not timed.
constexpr uint64_t kFirstBatch = driver::Pipe::kDepth;
// Keeps filling and draining the pipeline a small part of each slice.
constexpr uint64_t kShortestStretch = 4 * driver::Pipe::kDepth;

// Commands from the client. Any other value is the size of the next batch.
constexpr uint64_t kEnd = 0;
constexpr uint64_t kGiveWay = UINT64_MAX;

double SecondsIn(Duration time) { return std::chrono::duration<double>(time).count(); }

absl::StatusOr<double> SecondsFor(Timekeeper::Batch batch, uint64_t operations) {
  const Instant start = Clock::now();
  WEFT_RETURN_IF_ERROR(batch(operations));
  return SecondsIn(Clock::now() - start);
}

absl::StatusOr<uint64_t> OperationsThatTake(double wanted, Timekeeper::Batch batch,
                                            double trial_time) {
  for (uint64_t trial = kFirstBatch;; trial *= 2) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, trial));
    if (seconds < trial_time) continue;
    return std::max(kFirstBatch,
                    static_cast<uint64_t>(static_cast<double>(trial) * wanted / seconds));
  }
}

}  // namespace

absl::StatusOr<double> Timekeeper::TimeTogether(Batch batch) {
  // The timed interval ends when both sides are done.
  const auto run = [&](uint64_t operations) -> absl::Status {
    if (client_) WEFT_RETURN_IF_ERROR(Swap(operations).status());
    WEFT_RETURN_IF_ERROR(batch(operations));
    return Swap(0).status();
  };
  if (client_) {
    WEFT_ASSIGN_OR_RETURN(const double seconds,
                          effort_.operations == 0 ? TimeInStretches(run) : TimeAlone(run));
    WEFT_RETURN_IF_ERROR(Swap(kEnd).status());
    return seconds;
  }
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t word, Swap(0));
    if (word == kEnd) return 0.0;
    WEFT_RETURN_IF_ERROR(word == kGiveWay ? effort_.give_way() : run(word));
  }
}

absl::StatusOr<double> Timekeeper::TimeAlone(Batch batch) const {
  WEFT_RETURN_IF_ERROR(batch(kFirstBatch));
  uint64_t operations = effort_.operations;
  if (operations == 0) {
    const double wanted = SecondsIn(effort_.time);
    WEFT_ASSIGN_OR_RETURN(operations, OperationsThatTake(wanted, batch, wanted / 8));
  }
  WEFT_ASSIGN_OR_RETURN(const double seconds, SecondsFor(batch, operations));
  return seconds / static_cast<double>(operations);
}

absl::StatusOr<double> Timekeeper::TimeInStretches(Batch batch) {
  const double wanted = SecondsIn(effort_.time);
  const double stretch = std::min(wanted, kSecondsPerStretch);
  WEFT_RETURN_IF_ERROR(batch(kFirstBatch));
  WEFT_ASSIGN_OR_RETURN(uint64_t operations, OperationsThatTake(stretch, batch, stretch));
  double seconds = 0;
  double done = 0;
  while (seconds < wanted) {
    operations = std::max(operations, kShortestStretch);
    WEFT_RETURN_IF_ERROR(Swap(kGiveWay).status());
    WEFT_RETURN_IF_ERROR(effort_.give_way());
    // Warms the CPU caches again, since other candidates have run in between.
    WEFT_RETURN_IF_ERROR(batch(operations / 4));
    WEFT_ASSIGN_OR_RETURN(const double taken, SecondsFor(batch, operations));
    seconds += taken;
    done += static_cast<double>(operations);
    operations = static_cast<uint64_t>(done * stretch / seconds);
  }
  return seconds / done;
}

}  // namespace weft::perf
