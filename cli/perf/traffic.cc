#include "cli/perf/traffic.h"

#include "cli/perf/message_ring.h"

namespace weft::perf {
namespace {

absl::Status PostAhead(MessageRing& ring) {
  while (ring.can_post()) WEFT_RETURN_IF_ERROR(ring.Post());
  return absl::OkStatus();
}

absl::Status PingPong(MessageRing& in, MessageRing& out, bool sends_first, uint64_t round_trips) {
  in.AddMessages(round_trips);
  out.AddMessages(round_trips);
  WEFT_RETURN_IF_ERROR(PostAhead(in));
  while (!out.finished()) {
    if (!sends_first) WEFT_RETURN_IF_ERROR(in.Await());
    WEFT_RETURN_IF_ERROR(out.Post());
    WEFT_RETURN_IF_ERROR(PostAhead(in));
    WEFT_RETURN_IF_ERROR(out.Await());
    if (sends_first) WEFT_RETURN_IF_ERROR(in.Await());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<double> MeasureLatency(BenchSide& side, const Workload& workload) {
  WEFT_ASSIGN_OR_RETURN(auto rings, CreateRings(side.Connect(1, 1), workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds, side.TimeBothSides([&](uint64_t round_trips) {
    return PingPong(rings[0], rings[1], side.client(), round_trips);
  }));
  return ToWorkloadUnit(workload, seconds);
}

absl::StatusOr<double> MeasureStream(BenchSide& side, const Workload& workload) {
  WEFT_ASSIGN_OR_RETURN(auto rings, CreateRings(side.Connect(workload.count, 0), workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds,
                        side.TimeBothSides([&](uint64_t each) { return RunRings(rings, each); }));
  return ToWorkloadUnit(workload, seconds);
}

absl::StatusOr<double> MeasureLoop(BenchSide& side, const Workload& workload) {
  if (!side.client()) return 0.0;
  WEFT_ASSIGN_OR_RETURN(auto rings,
                        CreateLoopbackRings(side.rank(), workload.count, workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds,
                        side.TimeLocal([&](uint64_t each) { return RunRings(rings, each); }));
  return ToWorkloadUnit(workload, seconds);
}

}  // namespace weft::perf
