#include "cli/doctor/exercise.h"

#include <algorithm>
#include <cstring>

#include "cli/doctor/journal.h"
#include "core/bytes.h"
#include "core/hash.h"
#include "core/random.h"

namespace weft::doctor {
namespace {

// In a job, a silent rail is marked down much sooner than this.
constexpr Duration kLongestSilence = std::chrono::seconds(5);
constexpr size_t kLargest = RailEnd::kLargestMessage;

// The initiator sends this header, then `count` messages. The responder echoes the header once it
// has received them all.
struct Order {
  uint64_t Seal() const { return StableHash(BytesOf(*this).first(offsetof(Order, seal))); }

  uint64_t count = 0;
  // Bytes per message. 0 ends the initiator's run.
  uint64_t size = 0;
  // Seeds the data pattern. 0 means that the data is not verified.
  uint64_t seed = 0;
  uint64_t seal = 0;
};

// Every word of a test is different, so that stale and misplaced data is detected too.
uint64_t WordAt(const Order& order, uint64_t message, size_t offset) {
  const uint64_t word = (order.seed + message * kLargest + offset) * 0x9e3779b97f4a7c15;
  return word ^ word >> 29;
}

void FillIn(const Order& order, uint64_t message, std::span<std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = WordAt(order, message, at);
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), bytes.size() - at));
  }
}

class Exerciser {
 public:
  Exerciser(RailEnd& end, Duration time, Reading& reading)
      : end_(end), slice_(time / 4), reading_(reading) {}

  absl::Status Lead() {
    WEFT_RETURN_IF_ERROR(SendKnownData());
    WEFT_RETURN_IF_ERROR(MeasureLatency());
    WEFT_RETURN_IF_ERROR(MeasureBandwidth());
    return Give({}).status();
  }

  absl::Status Follow() {
    for (;;) {
      WEFT_ASSIGN_OR_RETURN(const Order order, ReceiveOrder());
      WEFT_RETURN_IF_ERROR(end_.Receive(order.count, order.size, [&](uint64_t number, auto bytes) {
        return order.seed != 0 ? Compare(order, number, bytes) : absl::OkStatus();
      }));
      WEFT_RETURN_IF_ERROR(SendOrder(order));
      if (order.size == 0) return absl::OkStatus();
    }
  }

 private:
  // The sizes cover every send path of the protocols, from an inject to a large write.
  absl::Status SendKnownData() {
    constexpr auto kSizes = std::to_array<size_t>({1, 67, 4099, 16385, 131075, kLargest - 3});
    const Instant end = Clock::now() + slice_;
    do {
      for (const size_t size : kSizes) {
        WEFT_RETURN_IF_ERROR(Give({.count = 1, .size = size, .seed = RandomWord() | 1}).status());
      }
    } while (Clock::now() < end);
    return absl::OkStatus();
  }

  absl::Status MeasureLatency() {
    std::vector<Duration> trips;
    for (const Instant end = Clock::now() + slice_; trips.size() < 5 || Clock::now() < end;) {
      WEFT_ASSIGN_OR_RETURN(const Duration trip, Give({.count = 0, .size = 1}));
      trips.push_back(trip);
    }
    const auto median = trips.begin() + std::ssize(trips) / 2;
    std::ranges::nth_element(trips, median);
    reading_.latency = *median / 2;
    return absl::OkStatus();
  }

  // The batch doubles until it lasts `phase_time_`, so a slow rail takes no longer than a fast one.
  // The best of three such rounds counts, since other load on the hosts can only lower the rate.
  absl::Status MeasureBandwidth() {
    uint64_t bytes = 64 << 10;
    for (int rounds = 0; rounds < 3;) {
      const size_t size = std::min(bytes / 8, kLargest);
      WEFT_ASSIGN_OR_RETURN(const Duration took, Give({.count = bytes / size, .size = size}));
      if (took < slice_) {
        bytes *= 2;
        rounds = 0;
        reading_.bytes_per_second = 0;
        continue;
      }
      const double rate = static_cast<double>(bytes) / std::chrono::duration<double>(took).count();
      reading_.bytes_per_second = std::max(reading_.bytes_per_second, static_cast<uint64_t>(rate));
      ++rounds;
    }
    return absl::OkStatus();
  }

  // Sends the batch, waits for the echoed header, and returns the elapsed time.
  absl::StatusOr<Duration> Give(Order order) {
    order.seal = order.Seal();
    const Instant start = Clock::now();
    WEFT_RETURN_IF_ERROR(SendOrder(order));
    WEFT_RETURN_IF_ERROR(end_.Send(order.count, order.size, [&](uint64_t number, auto bytes) {
      if (order.seed != 0) FillIn(order, number, bytes);
    }));
    WEFT_RETURN_IF_ERROR(ReceiveOrder().status());
    return Clock::now() - start;
  }

  absl::Status SendOrder(const Order& order) {
    return end_.Send(1, sizeof(order),
                     [&order](uint64_t, auto bytes) { Emit(BytesOf(order), bytes.data()); });
  }

  absl::StatusOr<Order> ReceiveOrder() {
    Order order;
    WEFT_RETURN_IF_ERROR(end_.Receive(1, sizeof(order), [&order](uint64_t, auto bytes) {
      order = Consume<Order>(bytes).value_or(Order());
      if (order.seal == order.Seal() && order.size <= kLargest) return absl::OkStatus();
      return absl::DataLossError(absl::StrCat("a message of ", sizeof(order), " bytes is damaged"));
    }));
    return order;
  }

  absl::Status Compare(const Order& order, uint64_t message, std::span<const std::byte> bytes) {
    expected_.resize(bytes.size());
    FillIn(order, message, expected_);
    reading_.checked_bytes += bytes.size();
    if (std::memcmp(bytes.data(), expected_.data(), bytes.size()) == 0) return absl::OkStatus();
    return absl::DataLossError(
        absl::StrCat("a message of ", bytes.size(), " bytes arrived wrong from byte ",
                     std::ranges::mismatch(bytes, expected_).in1 - bytes.begin()));
  }

  RailEnd& end_;
  const Duration slice_;
  Reading& reading_;
  std::vector<std::byte> expected_;
};

}  // namespace

Reading Exercise(RailEnd& end, std::string_view handle, bool goes_first, const Terms& terms) {
  using enum Reading::Outcome;
  Journal& journal = Journal::OfThisProcess();
  journal.TakeWarnings();
  absl::Status status = end.Connect(handle, std::min(kLongestSilence, terms.timeout / 2));
  if (!status.ok()) {
    const bool unanswered = absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status);
    return {unanswered ? kDead : kCannotOpen, std::string(status.message())};
  }
  Reading reading;
  Exerciser exerciser(end, terms.time, reading);
  for (const bool leads : {goes_first, !goes_first}) {
    status = leads ? exerciser.Lead() : exerciser.Follow();
    if (!status.ok()) {
      return {absl::IsDataLoss(status) ? kWrongData : kBroke, std::string(status.message())};
    }
  }
  if (const auto warnings = journal.TakeWarnings(); !warnings.empty()) {
    reading.detail = warnings.back();
  }
  return reading;
}

}  // namespace weft::doctor
