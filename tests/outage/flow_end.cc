#include "tests/outage/flow_end.h"

#include <algorithm>

namespace weft::test {
namespace {

constexpr size_t kMaxSmallSize = 12 * kKiB;
constexpr uint64_t kPoisonSeed = 0;

}  // namespace

FlowEnd::FlowEnd(TestRank& rank, Flow& flow, bool sending)
    : rank_(rank), flow_(flow), sending_(sending), side_(sending ? flow.sender : flow.receiver) {
  if (sending_) return;
  const ListenResult listening = rank_.Listen();
  listener_ = listening.listener;
  flow_.handle = listening.handle;
  flow_.listening = true;
}

FlowEnd::~FlowEnd() {
  if (listener_ != nullptr) {
    EXPECT_EQ(rank_.plugin().CloseListen(listener_), Result::kSuccess);
  }
  const uint64_t done = side_.done;
  for (uint64_t i = std::max(side_.posted.load(), kSlots) - kSlots; i < done; ++i) {
    ExpectStillPoisoned(i);
  }
}

void FlowEnd::Step() {
  if (side_.failed()) return;
  Result result = end_ ? Post() : Establish();
  if (result == Result::kSuccess) result = PollCompletions();
  if (result != Result::kSuccess && end_) ExpectToKeepFailing();
  side_.result = result;
}

Result FlowEnd::Establish() {
  void* comm = nullptr;
  Result result = Result::kSuccess;
  if (!sending_) {
    result = rank_.plugin().Accept(listener_, &comm);
  } else if (flow_.listening) {
    if (!handle_) handle_ = flow_.handle;
    result = rank_.plugin().Connect(rank_.device(), &*handle_, &comm);
  }
  if (comm != nullptr) {
    end_ = std::make_unique<TestComm>(rank_.plugin(), comm, sending_, kSlots * flow_.traffic.large);
  }
  return result;
}

Result FlowEnd::Post() {
  for (uint64_t i = side_.posted; i < side_.limit && i < side_.done + kInFlight; ++i) {
    if (sending_ && Clock::now() < next_send_) break;
    if (sending_) {
      end_->Fill(OffsetOf(i), SizeOf(i), SeedOf(i));
    } else if (i >= kSlots) {
      ExpectStillPoisoned(i - kSlots);
    }
    // Every third receive is large, so some small messages arrive in a buffer announced by a CTS.
    const size_t size = !sending_ && i % 3 == 0 ? flow_.traffic.large : SizeOf(i);
    void*& request = requests_[i % kSlots];
    const Result result = end_->TryPost(OffsetOf(i), size, &request);
    if (result != Result::kSuccess || request == nullptr) return result;
    next_send_ = Clock::now() + flow_.traffic.spacing;
    ++side_.posted;
  }
  return Result::kSuccess;
}

Result FlowEnd::PollCompletions() {
  for (uint64_t i = side_.done; i < side_.posted; ++i) {
    const std::optional<RequestResult> finished = end_->Test(requests_[i % kSlots]);
    if (!finished) break;
    if (finished->result != Result::kSuccess) return finished->result;
    Check(i, finished->size);
    Poison(i);
    ++side_.done;
  }
  return Result::kSuccess;
}

void FlowEnd::Check(uint64_t message, size_t size) {
  ASSERT_EQ(size, SizeOf(message)) << "message " << message;
  if (sending_) return;
  EXPECT_TRUE(end_->HasPattern(OffsetOf(message), size, SeedOf(message)))
      << "message " << message << ", of " << size << " bytes, is wrong";
  const Instant now = Clock::now();
  const Duration pause = now - std::exchange(last_arrival_, now).value_or(now);
  if (pause > flow_.longest_pause.load()) flow_.longest_pause = pause;
}

// A message that arrived before the failure may still be received, so only sends are certain.
void FlowEnd::ExpectToKeepFailing() {
  if (!sending_) return;
  void* request = nullptr;
  EXPECT_NE(end_->TryPost(0, 0, &request), Result::kSuccess) << "a send after a failure";
}

size_t FlowEnd::SizeOf(uint64_t message) const {
  const TrafficPattern& traffic = flow_.traffic;
  const uint64_t scatter = message * 0x9e3779b97f4a7c15 >> 32;
  if (traffic.large_every != 0 && message % traffic.large_every == 0) {
    return traffic.large - scatter % (traffic.large / 4);
  }
  return scatter % (message % 2 == 0 ? kMaxSmallSize : 200);
}

// Differs between flows, and is never kPoisonSeed.
uint64_t FlowEnd::SeedOf(uint64_t message) const {
  return std::bit_cast<uintptr_t>(&flow_) << 16 | (message + 1);
}

void FlowEnd::Poison(uint64_t message) {
  end_->Fill(OffsetOf(message), SizeOf(message), kPoisonSeed);
}

void FlowEnd::ExpectStillPoisoned(uint64_t message) const {
  if (sending_) return;
  EXPECT_TRUE(end_->HasPattern(OffsetOf(message), SizeOf(message), kPoisonSeed))
      << "the buffer of message " << message << " was written after its receive was done";
}

}  // namespace weft::test
