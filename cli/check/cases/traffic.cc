#include "cli/check/cases/traffic.h"

#include <algorithm>

namespace weft::check {

void FinishAll(std::vector<CheckedStream>& streams) {
  while (!std::ranges::all_of(streams, &CheckedStream::finished)) {
    Await("a message to arrive",
          [&] { return std::ranges::count_if(streams, &CheckedStream::Step) != 0; });
  }
}

void RunTransfer(CaseSide& side, const TrafficPlan& plan) {
  const auto comm = side.Connect(plan.buffer_size());
  CheckedStream(*comm, plan).Finish();
  side.Barrier();
}

std::vector<size_t> BoundarySizes() {
  // The last four are the largest payloads of an 8 KiB and a 16 KiB packet, and one byte more.
  std::vector<size_t> sizes = {0, 1, 7, 8, 5 * kMiB + 3, 8140, 8141, 16332, 16333};
  for (const size_t edge :
       {size_t{64}, size_t{128}, 4 * kKiB, 8 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  return sizes;
}

TrafficPlan BoundarySizePlan() {
  const std::vector<size_t> sizes = BoundarySizes();
  return {.count = sizes.size(),
          .size = std::ranges::max(sizes),
          .size_of = [sizes](size_t message) { return sizes[message]; },
          .depth = 1};
}

}  // namespace weft::check
