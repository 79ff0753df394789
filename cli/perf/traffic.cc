#include "cli/perf/traffic.h"

#include "cli/perf/lane.h"

namespace weft::perf {
namespace {

absl::Status PostAhead(Lane& lane) {
  while (lane.can_post()) WEFT_RETURN_IF_ERROR(lane.Post());
  return absl::OkStatus();
}

absl::Status PingPong(Lane& in, Lane& out, bool serves_first, uint64_t round_trips) {
  in.Order(round_trips);
  out.Order(round_trips);
  WEFT_RETURN_IF_ERROR(PostAhead(in));
  while (!out.finished()) {
    if (!serves_first) WEFT_RETURN_IF_ERROR(in.Await());
    WEFT_RETURN_IF_ERROR(out.Post());
    WEFT_RETURN_IF_ERROR(PostAhead(in));
    WEFT_RETURN_IF_ERROR(out.Await());
    if (serves_first) WEFT_RETURN_IF_ERROR(in.Await());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<double> MeasureLatency(Side& side, const Workload& workload) {
  WEFT_ASSIGN_OR_RETURN(auto lanes, LanesOf(side.Connect(1, 1), workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds, side.TimeTogether([&](uint64_t round_trips) {
    return PingPong(lanes[0], lanes[1], side.client(), round_trips);
  }));
  return FigureOf(workload, seconds);
}

absl::StatusOr<double> MeasureStream(Side& side, const Workload& workload) {
  WEFT_ASSIGN_OR_RETURN(auto lanes, LanesOf(side.Connect(workload.count, 0), workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds,
                        side.TimeTogether([&](uint64_t each) { return Flow(lanes, each); }));
  return FigureOf(workload, seconds);
}

absl::StatusOr<double> MeasureLoop(Side& side, const Workload& workload) {
  if (!side.client()) return 0.0;
  WEFT_ASSIGN_OR_RETURN(auto lanes, LanesToSelf(side.rank(), workload.count, workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds,
                        side.TimeAlone([&](uint64_t each) { return Flow(lanes, each); }));
  return FigureOf(workload, seconds);
}

}  // namespace weft::perf
