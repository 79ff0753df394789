#include "cli/doctor/rail_benchmark.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "cli/doctor/captured_log.h"
#include "cli/driver/payload.h"
#include "core/bytes.h"
#include "core/hash.h"
#include "core/random.h"

namespace weft::doctor {
namespace {

// In a job, a silent rail is marked down much sooner than this.
constexpr Duration kMaxIdleTimeout = std::chrono::seconds(5);
constexpr size_t kMaxSize = RailConnection::kMaxMessageSize;

// The initiator sends this header, then `count` messages. The responder echoes the header once it
// has received them all.
struct BatchHeader {
  uint64_t ComputeChecksum() const {
    return StableHash(BytesOf(*this).first(offsetof(BatchHeader, checksum)));
  }

  uint64_t count = 0;
  // Bytes per message. 0 ends the initiator's run.
  uint64_t size = 0;
  // Seeds the data pattern. 0 means that the data is not verified.
  uint64_t seed = 0;
  uint64_t checksum = 0;
};

class RailBenchmark {
 public:
  RailBenchmark(RailConnection& connection, Duration time, RailResult& result)
      : connection_(connection), phase_time_(time / 4), result_(result) {}

  absl::Status RunAsInitiator() {
    WEFT_RETURN_IF_ERROR(SendPatterns());
    WEFT_RETURN_IF_ERROR(MeasureLatency());
    WEFT_RETURN_IF_ERROR(MeasureBandwidth());
    return RunBatch({}).status();
  }

  absl::Status RunAsResponder() {
    for (;;) {
      WEFT_ASSIGN_OR_RETURN(const BatchHeader header, ReceiveHeader());
      WEFT_RETURN_IF_ERROR(
          connection_.Receive(header.count, header.size, [&](uint64_t number, auto bytes) {
            return header.seed != 0 ? Verify(bytes, header.seed + number) : absl::OkStatus();
          }));
      WEFT_RETURN_IF_ERROR(SendHeader(header));
      if (header.size == 0) return absl::OkStatus();
    }
  }

 private:
  // The sizes cover every send path of the protocols, from an inject to a large write.
  absl::Status SendPatterns() {
    constexpr auto kSizes = std::to_array<size_t>({1, 67, 4099, 16385, 131075, kMaxSize - 3});
    const Instant deadline = Clock::now() + phase_time_;
    do {
      for (const size_t size : kSizes) {
        WEFT_RETURN_IF_ERROR(
            RunBatch({.count = 1, .size = size, .seed = RandomU64() | 1}).status());
      }
    } while (Clock::now() < deadline);
    return absl::OkStatus();
  }

  absl::Status MeasureLatency() {
    std::vector<Duration> trips;
    for (const Instant deadline = Clock::now() + phase_time_;
         trips.size() < 5 || Clock::now() < deadline;) {
      WEFT_ASSIGN_OR_RETURN(const Duration trip, RunBatch({.count = 0, .size = 1}));
      trips.push_back(trip);
    }
    const auto median = trips.begin() + std::ssize(trips) / 2;
    std::ranges::nth_element(trips, median);
    result_.latency = *median / 2;
    return absl::OkStatus();
  }

  // The batch doubles until it lasts `phase_time_`, so a slow rail takes no longer than a fast one.
  // The best of three such rounds counts, since other load on the hosts can only lower the rate.
  absl::Status MeasureBandwidth() {
    uint64_t bytes = 64 << 10;
    for (int rounds = 0; rounds < 3;) {
      const size_t size = std::min(bytes / 8, kMaxSize);
      WEFT_ASSIGN_OR_RETURN(const Duration elapsed,
                            RunBatch({.count = bytes / size, .size = size}));
      if (elapsed < phase_time_) {
        bytes *= 2;
        rounds = 0;
        result_.bytes_per_second = 0;
        continue;
      }
      const double rate =
          static_cast<double>(bytes) / std::chrono::duration<double>(elapsed).count();
      result_.bytes_per_second = std::max(result_.bytes_per_second, static_cast<uint64_t>(rate));
      ++rounds;
    }
    return absl::OkStatus();
  }

  // Sends the batch, waits for the echoed header, and returns the elapsed time.
  absl::StatusOr<Duration> RunBatch(BatchHeader header) {
    header.checksum = header.ComputeChecksum();
    const Instant start = Clock::now();
    WEFT_RETURN_IF_ERROR(SendHeader(header));
    WEFT_RETURN_IF_ERROR(
        connection_.Send(header.count, header.size, [&](uint64_t number, auto bytes) {
          if (header.seed != 0) driver::FillPattern(bytes, header.seed + number);
        }));
    WEFT_RETURN_IF_ERROR(ReceiveHeader().status());
    return Clock::now() - start;
  }

  absl::Status SendHeader(const BatchHeader& header) {
    return connection_.Send(1, sizeof(header), [&header](uint64_t, auto bytes) {
      WriteBytes(BytesOf(header), bytes.data());
    });
  }

  absl::StatusOr<BatchHeader> ReceiveHeader() {
    BatchHeader header;
    WEFT_RETURN_IF_ERROR(connection_.Receive(1, sizeof(header), [&header](uint64_t, auto bytes) {
      header = ReadPod<BatchHeader>(bytes).value_or(BatchHeader());
      if (header.checksum == header.ComputeChecksum() && header.size <= kMaxSize)
        return absl::OkStatus();
      return absl::DataLossError(
          absl::StrCat("a message of ", sizeof(header), " bytes is damaged"));
    }));
    return header;
  }

  absl::Status Verify(std::span<const std::byte> bytes, uint64_t seed) {
    result_.checked_bytes += bytes.size();
    const std::optional<size_t> wrong = driver::FindMismatch(bytes, seed);
    if (!wrong) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("a message of ", bytes.size(), " bytes arrived wrong from byte ", *wrong));
  }

  RailConnection& connection_;
  const Duration phase_time_;
  RailResult& result_;
};

}  // namespace

RailResult BenchmarkRail(RailConnection& connection, std::string_view handle, bool goes_first,
                         const TestParams& params) {
  using enum RailResult::Outcome;
  CapturedLog& captured = CapturedLog::Instance();
  captured.TakeWarnings();
  absl::Status status = connection.Connect(handle, std::min(kMaxIdleTimeout, params.timeout / 2));
  if (!status.ok()) {
    const bool unanswered = absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status);
    return {unanswered ? kDead : kCannotOpen, std::string(status.message())};
  }
  RailResult result;
  RailBenchmark benchmark(connection, params.time, result);
  for (const bool initiates : {goes_first, !goes_first}) {
    status = initiates ? benchmark.RunAsInitiator() : benchmark.RunAsResponder();
    if (!status.ok()) {
      return {absl::IsDataLoss(status) ? kWrongData : kBroken, std::string(status.message())};
    }
  }
  if (const auto warnings = captured.TakeWarnings(); !warnings.empty()) {
    result.detail = warnings.back();
  }
  return result;
}

}  // namespace weft::doctor
