#include "protocols/control/stripes.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace weft::control {
namespace {

// A rate is averaged over about this many stripes, since they complete in bursts, but over no more
// than this time.
constexpr double kAveragingStripes = 32;
constexpr double kAveragingSeconds = 0.05;
// No path's rate counts as less than this fraction of the best, so that a slow path still gets
// enough traffic to show that it has recovered.
constexpr double kMinRateFraction = 1.0 / 32;

struct Candidate {
  double SecondsWith(double bytes) const { return (backlog + bytes) / rate; }
  double BytesWithin(double seconds) const { return seconds * rate - backlog; }

  size_t index;
  double backlog;
  double rate;
};
using Candidates = absl::InlinedVector<Candidate, kMaxRails>;

// An unmeasured path is assumed to be as fast as the best, so that it gets traffic to measure.
Candidates CandidatesFrom(std::span<const PathLoad> paths) {
  const double best =
      std::max(std::ranges::max(paths, {}, &PathLoad::bytes_per_second).bytes_per_second, 1.0);
  Candidates candidates;
  for (const PathLoad& path : paths) {
    const double rate = path.bytes_per_second == 0 ? best : path.bytes_per_second;
    candidates.push_back({candidates.size(), static_cast<double>(path.backlog),
                          std::max(rate, best * kMinRateFraction)});
  }
  return candidates;
}

double SecondsUntilAllDone(const Candidates& candidates, double bytes) {
  double rate = 0;
  for (const Candidate& candidate : candidates) {
    bytes += candidate.backlog;
    rate += candidate.rate;
  }
  return bytes / rate;
}

}  // namespace

void RateEstimator::OnAssigned(size_t bytes, Instant now) {
  if (backlog_ == 0) busy_since_ = now;
  backlog_ += bytes;
}

void RateEstimator::OnDelivered(size_t bytes, Instant now) {
  const double seconds = std::chrono::duration<double>(now - busy_since_).count();
  const double decay = 1 / (1 + 1 / kAveragingStripes + seconds / kAveragingSeconds);
  delivered_ = delivered_ * decay + static_cast<double>(bytes);
  busy_seconds_ = busy_seconds_ * decay + seconds;
  busy_since_ = now;
  backlog_ -= bytes;
}

StripeSizes ComputeStripes(size_t size, size_t min_stripe, std::span<const PathLoad> paths) {
  min_stripe = std::max(min_stripe, kStripeAlignment);
  const size_t max_stripes = std::clamp<size_t>(size / min_stripe, 1, paths.size());
  const auto bytes = static_cast<double>(size);
  Candidates chosen = CandidatesFrom(paths);
  const auto drop_min = [&chosen](auto key) {
    chosen.erase(std::ranges::min_element(chosen, {}, key));
  };
  while (chosen.size() > max_stripes) {
    drop_min([&](const auto& path) {
      return -path.SecondsWith(bytes / static_cast<double>(max_stripes));
    });
  }
  // A tiny stripe would cost a write and save almost no time.
  const auto min_share = static_cast<double>(std::max(min_stripe / 16, kStripeAlignment));
  double seconds = SecondsUntilAllDone(chosen, bytes);
  const auto share = [&seconds](const Candidate& path) { return path.BytesWithin(seconds); };
  while (chosen.size() > 1 && share(std::ranges::min(chosen, {}, share)) < min_share) {
    drop_min(share);
    seconds = SecondsUntilAllDone(chosen, bytes);
  }

  StripeSizes sizes{};
  for (const Candidate& path : std::span(chosen).first(chosen.size() - 1)) {
    sizes[path.index] =
        std::min(static_cast<size_t>(share(path)), size) / kStripeAlignment * kStripeAlignment;
    size -= sizes[path.index];
  }
  sizes[chosen.back().index] = size;
  return sizes;
}

}  // namespace weft::control
