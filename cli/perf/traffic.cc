#include "cli/perf/traffic.h"

#include <algorithm>
#include <cstring>

namespace weft::perf {
namespace {

using driver::Pipe;

// A pipe with a buffer for each message in flight. Messages carry their number, which is checked.
class Lane {
 public:
  static absl::StatusOr<Lane> Create(std::unique_ptr<Pipe> pipe, bool sending, size_t size) {
    const size_t stride = std::max<size_t>(size, 64);
    WEFT_ASSIGN_OR_RETURN(Pages slots, Pages::Map(stride * Pipe::kDepth));
    // Untouched pages would all be the kernel's one page of zeroes, and too quick to copy from.
    std::ranges::fill(slots.bytes(), std::byte{1});
    WEFT_RETURN_IF_ERROR(pipe->Register(slots.bytes()));
    return Lane(std::move(slots), std::move(pipe), sending, size, stride);
  }

  void Order(uint64_t messages) { ordered_ += messages; }
  bool finished() const { return pipe_->completed() == ordered_; }
  bool can_post() const { return pipe_->posted() != ordered_ && pipe_->has_room(); }

  // One visit of NCCL's proxy: posts if there is room, and otherwise tests the oldest request.
  absl::Status Visit() {
    if (can_post()) {
      WEFT_ASSIGN_OR_RETURN(const bool posted, pipe_->TryPost(NextBuffer()));
      if (posted) return absl::OkStatus();
    }
    if (pipe_->idle()) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const auto size, pipe_->TestOldest());
    return size ? Verify(*size) : absl::OkStatus();
  }

  absl::Status Post() { return pipe_->Post(NextBuffer()); }
  absl::Status Await() {
    WEFT_ASSIGN_OR_RETURN(const size_t size, pipe_->AwaitOldest());
    return Verify(size);
  }

 private:
  Lane(Pages slots, std::unique_ptr<Pipe> pipe, bool sending, size_t size, size_t stride)
      : slots_(std::move(slots)),
        pipe_(std::move(pipe)),
        sending_(sending),
        size_(size),
        stride_(stride) {}

  std::span<std::byte> BufferOf(uint64_t message) const {
    return slots_.bytes().subspan(message % Pipe::kDepth * stride_, size_);
  }

  std::span<std::byte> NextBuffer() {
    const uint64_t message = pipe_->posted();
    if (sending_) std::memcpy(BufferOf(message).data(), &message, sizeof(message));
    return BufferOf(message);
  }

  absl::Status Verify(size_t size) const {
    const uint64_t message = pipe_->completed() - 1;
    if (sending_ || (size == size_ && std::memcmp(BufferOf(message).data(), &message,
                                                  std::min(size_, sizeof(message))) == 0)) {
      return absl::OkStatus();
    }
    return absl::DataLossError(absl::StrCat("message ", message, " has the wrong size or content"));
  }

  Pages slots_;
  std::unique_ptr<Pipe> pipe_;
  bool sending_;
  size_t size_;
  size_t stride_;
  uint64_t ordered_ = 0;
};

// The receiving lanes come first.
absl::StatusOr<std::vector<Lane>> LanesOf(absl::StatusOr<driver::Rank::Connections> connections,
                                          size_t size) {
  WEFT_RETURN_IF_ERROR(connections.status());
  std::vector<Lane> lanes;
  for (const bool sending : {false, true}) {
    for (auto& pipe : sending ? connections->sending : connections->receiving) {
      WEFT_ASSIGN_OR_RETURN(Lane lane, Lane::Create(std::move(pipe), sending, size));
      lanes.push_back(std::move(lane));
    }
  }
  return lanes;
}

absl::Status Flow(std::vector<Lane>& lanes, uint64_t messages_per_lane) {
  for (Lane& lane : lanes) lane.Order(messages_per_lane);
  while (!std::ranges::all_of(lanes, &Lane::finished)) {
    for (Lane& lane : lanes) WEFT_RETURN_IF_ERROR(lane.Visit());
  }
  return absl::OkStatus();
}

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
  const auto to_self = [](std::vector<driver::Handle> ours) { return ours; };
  WEFT_ASSIGN_OR_RETURN(auto lanes,
                        LanesOf(side.rank().Connect(workload.count, to_self), workload.size));
  WEFT_ASSIGN_OR_RETURN(const double seconds,
                        side.TimeAlone([&](uint64_t each) { return Flow(lanes, each); }));
  return FigureOf(workload, seconds);
}

}  // namespace weft::perf
