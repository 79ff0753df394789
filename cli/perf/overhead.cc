#include "cli/perf/overhead.h"

#include <algorithm>
#include <fstream>
#include <random>

namespace weft::perf {
namespace {

using driver::StatusOf;

absl::StatusOr<uint64_t> ResidentBytes() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  if (std::ifstream("/proc/self/statm") >> mapped >> resident)
    return resident * MappedPages::PageSize();
  return absl::NotFoundError("cannot read /proc/self/statm");
}

absl::StatusOr<double> TimeRegistration(BenchSide& side, void* comm, size_t regions) {
  driver::Plugin& plugin = side.rank().plugin();
  // One page per MR, so that no MR cache can merge two.
  const size_t page = MappedPages::PageSize();
  WEFT_ASSIGN_OR_RETURN(const MappedPages pages, MappedPages::Map(regions * page));
  std::vector<void*> handles(regions);
  const auto add = [&](size_t i) {
    return StatusOf("regMr", plugin.Register(comm, &pages.bytes()[i * page], page, nccl::kPtrHost,
                                             &handles[i]));
  };
  const auto drop = [&](size_t i) {
    return StatusOf("deregMr", plugin.Deregister(comm, handles[i]));
  };

  for (size_t i = 0; i < regions; ++i) WEFT_RETURN_IF_ERROR(add(i));
  std::minstd_rand random;
  WEFT_ASSIGN_OR_RETURN(const double seconds, side.TimeLocal([&](uint64_t times) -> absl::Status {
    for (; times != 0; --times) {
      const size_t i = random() % regions;
      WEFT_RETURN_IF_ERROR(drop(i));
      WEFT_RETURN_IF_ERROR(add(i));
    }
    return absl::OkStatus();
  }));
  for (size_t i = regions; i != 0; --i) WEFT_RETURN_IF_ERROR(drop(i - 1));
  return seconds;
}

}  // namespace

absl::StatusOr<double> MeasureRegistration(BenchSide& side, const Workload& workload) {
  // Registers on a receive comm, whose memory may need remote access.
  WEFT_ASSIGN_OR_RETURN(const auto comms, side.Connect(0, 1));
  WEFT_RETURN_IF_ERROR(side.Exchange(0).status());
  double seconds = 0;
  if (side.client()) {
    WEFT_ASSIGN_OR_RETURN(seconds,
                          TimeRegistration(side, comms.receiving[0]->comm(), workload.count));
  }
  WEFT_RETURN_IF_ERROR(side.bootstrap().Barrier());
  return seconds * 1e6;
}

absl::StatusOr<double> MeasureSetup(BenchSide& side, const Workload& workload) {
  const Instant start = Clock::now();
  WEFT_ASSIGN_OR_RETURN(const auto comms, side.Connect(workload.count, 0));
  WEFT_RETURN_IF_ERROR(side.Exchange(0).status());
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / workload.count;
}

absl::StatusOr<double> MeasureMemory(BenchSide& side, const Workload& workload) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t before, ResidentBytes());
  WEFT_ASSIGN_OR_RETURN(const auto comms, side.Connect(workload.count, 0));
  WEFT_RETURN_IF_ERROR(side.Exchange(0).status());
  WEFT_ASSIGN_OR_RETURN(const uint64_t after, ResidentBytes());
  const uint64_t ours = after - std::min(before, after);
  WEFT_ASSIGN_OR_RETURN(const uint64_t theirs, side.Exchange(ours));
  return static_cast<double>(std::max(ours, theirs)) / 1024 / workload.count;
}

}  // namespace weft::perf
