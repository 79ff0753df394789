#include "tests/outage/flow_end.h"

#include <bit>
#include <utility>

namespace weft::test {
namespace {

constexpr size_t kMaxSmallSize = 12 * kKiB;

size_t MessageSizeOf(const TrafficPattern& traffic, uint64_t message) {
  const uint64_t scatter = message * 0x9e3779b97f4a7c15 >> 32;
  if (traffic.large_every != 0 && message % traffic.large_every == 0) {
    return traffic.large - scatter % (traffic.large / 4);
  }
  return scatter % (message % 2 == 0 ? kMaxSmallSize : 200);
}

check::TrafficPlan PlanOf(const Flow& flow) {
  return {.count = check::TrafficPlan::kEndless,
          .size = flow.traffic.large,
          .size_of = [&flow](size_t message) { return MessageSizeOf(flow.traffic, message); },
          // Some small messages then arrive in a buffer announced by a CTS.
          .max_size_recv_every = 3,
          .depth = 4,
          // Each slot stays idle for as long as it was in use.
          .idle_slots = 4,
          .guarded = false,
          // Differs between flows, and is the same in every rank.
          .seed = std::bit_cast<uintptr_t>(&flow) * 0x9e3779b97f4a7c15};
}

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
  if (stream_) stream_->ExpectIdleSlotsUntouched();
}

void FlowEnd::Step() {
  if (side_.failed()) return;
  const Result result = stream_ ? Transfer() : Establish();
  if (result != Result::kSuccess && stream_) ExpectToKeepFailing();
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
    const check::TrafficPlan plan = PlanOf(flow_);
    comm_ = std::make_unique<TestComm>(rank_.plugin(), comm, sending_, plan.buffer_size());
    stream_ = std::make_unique<check::CheckedStream>(*comm_, plan);
  }
  return result;
}

Result FlowEnd::Transfer() {
  while (side_.posted < side_.limit && (!sending_ || Clock::now() >= next_send_) &&
         stream_->TryPost().value_or(false)) {
    next_send_ = Clock::now() + flow_.traffic.spacing;
    ++side_.posted;
  }
  while (stream_->last_result() == Result::kSuccess && stream_->TestOldest().value_or(false)) {
    if (!sending_) RecordArrival();
    ++side_.done;
  }
  return stream_->last_result();
}

void FlowEnd::RecordArrival() {
  const Instant now = Clock::now();
  const Duration pause = now - std::exchange(last_arrival_, now).value_or(now);
  if (pause > flow_.longest_pause.load()) flow_.longest_pause = pause;
}

// A message that arrived before the failure may still be received, so only sends are certain.
void FlowEnd::ExpectToKeepFailing() {
  if (!sending_) return;
  void* request = nullptr;
  EXPECT_NE(comm_->TryPost(0, 0, &request), Result::kSuccess) << "a send after a failure";
}

}  // namespace weft::test
