#include "cli/perf/bench_timer.h"

#include <algorithm>

#include "cli/driver/proxy_loop.h"

namespace weft::perf {
namespace {

// Slices are short because a shared host's speed changes within tens of milliseconds.
constexpr double kSecondsPerSlice = 0.005;
// The first batch faults the buffers in, so it is not timed.
constexpr uint64_t kWarmUpOperations = driver::ProxyLoop::kDepth;
// Keeps filling and draining the pipeline a small part of each slice.
constexpr uint64_t kMinOperationsPerSlice = 4 * driver::ProxyLoop::kDepth;

// Commands from the client. Any other value is the size of the next batch.
constexpr uint64_t kEnd = 0;
constexpr uint64_t kYield = UINT64_MAX;

double ToSeconds(Duration time) { return std::chrono::duration<double>(time).count(); }

absl::StatusOr<double> TimeBatch(BenchTimer::Batch batch, uint64_t operations) {
  const Instant start = Clock::now();
  WEFT_RETURN_IF_ERROR(batch(operations));
  return ToSeconds(Clock::now() - start);
}

absl::StatusOr<uint64_t> CalibrateOperations(double target_seconds, BenchTimer::Batch batch,
                                             double min_seconds) {
  for (uint64_t batch_size = kWarmUpOperations;; batch_size *= 2) {
    WEFT_ASSIGN_OR_RETURN(const double seconds, TimeBatch(batch, batch_size));
    if (seconds < min_seconds) continue;
    return std::max(kWarmUpOperations, static_cast<uint64_t>(static_cast<double>(batch_size) *
                                                             target_seconds / seconds));
  }
}

}  // namespace

absl::StatusOr<double> BenchTimer::TimeBothSides(Batch batch) {
  // The timed interval ends when both sides are done.
  const auto run = [&](uint64_t operations) -> absl::Status {
    if (client_) WEFT_RETURN_IF_ERROR(Exchange(operations).status());
    WEFT_RETURN_IF_ERROR(batch(operations));
    return Exchange(0).status();
  };
  if (client_) {
    WEFT_ASSIGN_OR_RETURN(const double seconds,
                          length_.operations == 0 ? TimeInSlices(run) : TimeLocal(run));
    WEFT_RETURN_IF_ERROR(Exchange(kEnd).status());
    return seconds;
  }
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const uint64_t word, Exchange(0));
    if (word == kEnd) return 0.0;
    WEFT_RETURN_IF_ERROR(word == kYield ? length_.yield() : run(word));
  }
}

absl::StatusOr<double> BenchTimer::TimeLocal(Batch batch) const {
  WEFT_RETURN_IF_ERROR(batch(kWarmUpOperations));
  uint64_t operations = length_.operations;
  if (operations == 0) {
    const double target_seconds = ToSeconds(length_.time);
    WEFT_ASSIGN_OR_RETURN(operations,
                          CalibrateOperations(target_seconds, batch, target_seconds / 8));
  }
  WEFT_ASSIGN_OR_RETURN(const double seconds, TimeBatch(batch, operations));
  return seconds / static_cast<double>(operations);
}

absl::StatusOr<double> BenchTimer::TimeInSlices(Batch batch) {
  const double target_seconds = ToSeconds(length_.time);
  const double slice_seconds = std::min(target_seconds, kSecondsPerSlice);
  WEFT_RETURN_IF_ERROR(batch(kWarmUpOperations));
  WEFT_ASSIGN_OR_RETURN(uint64_t operations,
                        CalibrateOperations(slice_seconds, batch, slice_seconds));
  double seconds = 0;
  double done = 0;
  while (seconds < target_seconds) {
    operations = std::max(operations, kMinOperationsPerSlice);
    WEFT_RETURN_IF_ERROR(Exchange(kYield).status());
    WEFT_RETURN_IF_ERROR(length_.yield());
    // Warms the CPU caches again, since other candidates have run in between.
    WEFT_RETURN_IF_ERROR(batch(operations / 4));
    WEFT_ASSIGN_OR_RETURN(const double elapsed, TimeBatch(batch, operations));
    seconds += elapsed;
    done += static_cast<double>(operations);
    operations = static_cast<uint64_t>(done * slice_seconds / seconds);
  }
  return seconds / done;
}

}  // namespace weft::perf
