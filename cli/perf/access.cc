#include "cli/perf/access.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "core/bytes.h"
#include "core/pages.h"

namespace weft::perf {
namespace {

constexpr size_t kCacheLine = 64;

uint64_t NumberIn(std::span<const std::byte> bytes) { return Consume<uint64_t>(bytes).value_or(0); }

// The sum of 0 to count - 1, modulo 2^64.
uint64_t SumBelow(uint64_t count) {
  return count % 2 == 0 ? count / 2 * (count - 1) : (count - 1) / 2 * count;
}

absl::Status Wrong(std::string_view what) {
  return absl::DataLossError(absl::StrCat(what, " has the wrong size or content"));
}

// One rank of a one-sided workload. Its memory holds a counter, and an outgoing and an incoming
// buffer per slot. Each payload starts with a sequence number, which is always checked. The rest is
// a pattern, which is mostly checked after the timed run.
class Party final : public Timekeeper, Carrier::User {
 public:
  Party(const Workload& workload, bool client, const Effort& effort, Pages memory)
      : Timekeeper(client, effort),
        workload_(workload),
        size_(SizeOf(workload)),
        slots_(SlotsOf(workload)),
        stride_(StrideOf(workload)),
        memory_(std::move(memory)),
        busy_(slots_) {
    // Untouched pages would all map to the kernel's zero page, making copies unrealistically fast.
    std::ranges::fill(memory_.bytes(), std::byte{0});
    for (size_t slot = 0; slot < slots_; ++slot) {
      const std::span<std::byte> bytes = Outgoing(slot);
      for (size_t i = 0; i < size_; ++i) bytes[i] = PatternAt(i);
      Emit(BytesOf(uint64_t{slot}), bytes.data());
    }
  }

  static size_t MemoryFor(const Workload& workload) {
    return Pages::PageSize() + 2 * SlotsOf(workload) * StrideOf(workload);
  }

  absl::Status Open(CarrierOpener open) {
    const size_t largest =
        std::max(Carrier::kShortMessage, SendsActiveMessages(workload_) ? size_ : 0);
    WEFT_ASSIGN_OR_RETURN(
        carrier_, open({*this, memory_.bytes(), slots_, largest, workload_.kind == Kind::kAtomic}));
    return Swap(0).status();
  }

  absl::StatusOr<uint64_t> Swap(uint64_t word) override {
    const uint64_t turn = swaps_++ % 2;
    WEFT_RETURN_IF_ERROR(Tell(kFirstWord + turn, word));
    WEFT_RETURN_IF_ERROR(Await([&] { return words_[turn].has_value(); }));
    return std::exchange(words_[turn], std::nullopt).value_or(0);
  }

  absl::Status Run(uint64_t operations) {
    const uint64_t first = std::exchange(ordered_, ordered_ + operations);
    if (workload_.kind == Kind::kMessage && !client()) return ReceiveMessages();
    if (!client() && !IsLatency(workload_)) return absl::OkStatus();
    for (uint64_t number = first; number != ordered_; ++number) {
      WEFT_RETURN_IF_ERROR(Step(number));
      if (++slot_ == slots_) slot_ = 0;
    }
    return Await([this] {
      return unfinished_ == 0 && (workload_.kind != Kind::kMessage || confirmed_ == ordered_);
    });
  }

  absl::Status Check() {
    WEFT_RETURN_IF_ERROR(failure_);
    if (workload_.kind == Kind::kAtomic) {
      const bool right = client() ? sum_ == SumBelow(ordered_) : word() == ordered_;
      return right ? absl::OkStatus() : absl::DataLossError("the atomics do not add up");
    }
    if (!IsLatency(workload_) && client() != (workload_.kind == Kind::kGet))
      return absl::OkStatus();
    if (SendsActiveMessages(workload_)) {
      const bool right = received_ == ordered_ && sum_ == SumBelow(ordered_);
      return right ? absl::OkStatus() : Wrong("a message");
    }
    for (size_t slot = 0; slot < std::min<uint64_t>(slots_, ordered_); ++slot) {
      const uint64_t last = slot + (ordered_ - 1 - slot) / slots_ * slots_;
      if (NumberIn(Incoming(slot)) != (workload_.kind == Kind::kGet ? slot : last) ||
          !HasPattern(Incoming(slot))) {
        return Wrong(absl::StrCat("transfer ", last));
      }
    }
    return absl::OkStatus();
  }

 private:
  using Kind = Workload::Kind;
  using Start = absl::StatusOr<bool> (Carrier::*)(const Carrier::Transfer&);

  // Labels of control messages, sent in place of a sequence number. Exchange alternates between two
  // labels, since two of its messages can be in flight at once and be reordered.
  static constexpr uint64_t kConfirmation = UINT64_MAX - 2;
  static constexpr uint64_t kFirstWord = UINT64_MAX - 1;

  static size_t SizeOf(const Workload& workload) {
    return std::max<size_t>(workload.size, sizeof(uint64_t));
  }
  // Latency workloads need two slots, since a reply may arrive before the request's completion.
  static size_t SlotsOf(const Workload& workload) {
    return IsLatency(workload) ? 2 : workload.count;
  }
  static size_t StrideOf(const Workload& workload) {
    return (SizeOf(workload) + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
  // Never 0. The period is prime, so that data at a wrong offset is unlikely to match.
  static std::byte PatternAt(size_t offset) { return static_cast<std::byte>(1 + offset % 251); }

  size_t OutgoingOffset(size_t slot) const { return first_offset_ + slot * stride_; }
  size_t IncomingOffset(size_t slot) const { return OutgoingOffset(slots_ + slot); }
  std::span<std::byte> Outgoing(size_t slot) const {
    return memory_.bytes().subspan(OutgoingOffset(slot), size_);
  }
  std::span<std::byte> Incoming(size_t slot) const {
    return memory_.bytes().subspan(IncomingOffset(slot), size_);
  }
  // Atomic, since another thread or the NIC may add to the counter.
  uint64_t word() const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(memory_.bytes().data()))
        .load(std::memory_order_acquire);
  }
  bool HasPattern(std::span<const std::byte> bytes) const {
    constexpr size_t kNumber = sizeof(uint64_t);
    return std::memcmp(bytes.data() + kNumber, Outgoing(0).data() + kNumber, size_ - kNumber) == 0;
  }

  template <typename Predicate>
  absl::Status Await(Predicate done) {
    while (!done() && failure_.ok()) WEFT_RETURN_IF_ERROR(carrier_->Poll());
    return failure_;
  }
  template <typename Call>
  absl::Status Insist(Call call) {
    for (;;) {
      WEFT_ASSIGN_OR_RETURN(const bool taken, call());
      if (taken) return absl::OkStatus();
      WEFT_RETURN_IF_ERROR(carrier_->Poll());
    }
  }
  absl::Status Tell(uint64_t label, uint64_t value) {
    const std::array message = {label, value};
    return Insist([&] { return carrier_->SendShort(BytesOf(message)); });
  }

  absl::Status Step(uint64_t number) {
    switch (workload_.kind) {
      case Kind::kPut:
        return Transfer(&Carrier::Put, number, Outgoing(slot_), IncomingOffset(slot_));
      case Kind::kGet:
        return Transfer(&Carrier::Get, UINT64_MAX, Incoming(slot_), OutgoingOffset(slot_));
      case Kind::kAtomic:
        return Transfer(&Carrier::FetchAdd, UINT64_MAX, Incoming(slot_), 0);
      case Kind::kSignal:
        if (!client()) WEFT_RETURN_IF_ERROR(AwaitSignal(number));
        WEFT_RETURN_IF_ERROR(
            Transfer(&Carrier::PutAndSignal, number, Outgoing(slot_), IncomingOffset(slot_)));
        return client() ? AwaitSignal(number) : absl::OkStatus();
      case Kind::kEcho:
        if (!client()) WEFT_RETURN_IF_ERROR(Await([&] { return received_ > number; }));
        WEFT_RETURN_IF_ERROR(SendMessage(number));
        return Await([&] { return received_ > number; });
      default:
        WEFT_RETURN_IF_ERROR(Await([&] { return number - confirmed_ < slots_; }));
        return SendMessage(number);
    }
  }

  absl::Status Transfer(Start start, uint64_t number, std::span<std::byte> local, size_t offset) {
    WEFT_RETURN_IF_ERROR(Await([this] { return busy_[slot_] == 0; }));
    Emit(BytesOf(number), local.data());
    busy_[slot_] = 1;
    ++unfinished_;
    return Insist([&] { return (carrier_.get()->*start)({slot_, local, offset}); });
  }

  absl::Status AwaitSignal(uint64_t number) {
    WEFT_RETURN_IF_ERROR(Await([&] { return word() > number; }));
    if (NumberIn(Incoming(slot_)) == number) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat("signal ", number, " came without its data"));
  }

  absl::Status SendMessage(uint64_t number) {
    return Transfer(&Carrier::Send, number, Outgoing(slot_), 0);
  }

  // Acknowledges each half of the window, so that the sender never stalls.
  absl::Status ReceiveMessages() {
    while (confirmed_ != ordered_) {
      const uint64_t due = std::min(confirmed_ + (slots_ + 1) / 2, ordered_);
      WEFT_RETURN_IF_ERROR(Await([&] { return received_ >= due; }));
      confirmed_ = std::min(received_, ordered_);
      WEFT_RETURN_IF_ERROR(Tell(kConfirmation, confirmed_));
    }
    return absl::OkStatus();
  }

  void OnMessage(std::span<const std::byte> message) override {
    const uint64_t number = NumberIn(message);
    if (number < kConfirmation) {
      // Checking the pattern of every 64th message finds faults without affecting the timing.
      const bool sampled = received_++ % 64 == 0;
      sum_ += number;
      if (message.size() == size_ && (!sampled || HasPattern(message))) return;
      return failure_.Update(Wrong(absl::StrCat("message ", number)));
    }
    const uint64_t value = NumberIn(message.subspan(sizeof(number)));
    if (number == kConfirmation) {
      confirmed_ = std::max(confirmed_, value);
    } else {
      words_[number - kFirstWord] = value;
    }
  }

  void OnDone(size_t slot) override {
    busy_[slot] = 0;
    --unfinished_;
    if (workload_.kind == Kind::kAtomic) sum_ += NumberIn(Incoming(slot));
    if (workload_.kind == Kind::kGet && NumberIn(Incoming(slot)) != slot) {
      failure_.Update(Wrong("a get"));
    }
  }

  const Workload workload_;
  const size_t size_;
  const size_t slots_;
  const size_t stride_;
  const size_t first_offset_ = Pages::PageSize();
  const Pages memory_;

  std::vector<uint8_t> busy_;
  size_t slot_ = 0;
  size_t unfinished_ = 0;
  uint64_t ordered_ = 0;
  uint64_t received_ = 0;
  uint64_t confirmed_ = 0;
  // The sum of the received sequence numbers or fetched values, which may arrive in any order.
  uint64_t sum_ = 0;
  uint64_t swaps_ = 0;
  std::array<std::optional<uint64_t>, 2> words_;
  absl::Status failure_;
  // Declared last, since its destructor may still report completions.
  std::unique_ptr<Carrier> carrier_;
};

}  // namespace

absl::StatusOr<double> MeasureAccess(const Workload& workload, bool client, const Effort& effort,
                                     CarrierOpener open, absl::FunctionRef<absl::Status()> meet) {
  WEFT_ASSIGN_OR_RETURN(Pages memory, Pages::Map(Party::MemoryFor(workload)));
  Party party(workload, client, effort, std::move(memory));
  WEFT_RETURN_IF_ERROR(party.Open(open));
  WEFT_ASSIGN_OR_RETURN(const double seconds, party.TimeTogether([&party](uint64_t operations) {
    return party.Run(operations);
  }));
  WEFT_RETURN_IF_ERROR(party.Check());
  WEFT_RETURN_IF_ERROR(meet());
  return FigureOf(workload, seconds);
}

}  // namespace weft::perf
