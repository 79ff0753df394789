#include "cli/check/harness/checked_stream.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::check {
namespace {

constexpr size_t kGuardBefore = 3;
constexpr size_t kGuardAfter = 200;
// Gives the sender another alignment than the receiver.
constexpr size_t kSenderShift = 2;
// The pattern of guard bytes and of idle slots.
constexpr uint64_t kPoisonSeed = UINT64_MAX;

size_t SlotCount(const TrafficPlan& plan) { return plan.depth + plan.idle_slots; }

size_t SlotSize(const TrafficPlan& plan) {
  return plan.size + (plan.guarded ? kGuardBefore + kGuardAfter : 0);
}

}  // namespace

size_t TrafficPlan::buffer_size() const {
  return std::min(count, SlotCount(*this)) * SlotSize(*this) + (guarded ? kSenderShift : 0);
}

CheckedStream::CheckedStream(TestComm& comm, TrafficPlan plan)
    : comm_(comm), plan_(std::move(plan)), loop_(plan_.count, plan_.depth) {}

bool CheckedStream::Step() {
  bool posted = false;
  while (RequireOk(TryPost())) posted = true;
  return RequireOk(TestOldest()) || posted;
}

void CheckedStream::Finish() {
  while (!finished()) {
    Await(comm_.sending() ? "a send to complete" : "a receive to complete",
          [this] { return Step(); });
  }
}

absl::StatusOr<bool> CheckedStream::TryPost() {
  return loop_.TryPost([this](size_t message, void** request) {
    if (std::exchange(prepared_, message + 1) == message) Prepare(message);
    const size_t every = comm_.sending() ? 0 : plan_.max_size_recv_every;
    const size_t size = every != 0 && message % every == 0 ? plan_.size : SizeOf(message);
    const int tag = plan_.tag_of ? plan_.tag_of(message) : 0;
    last_result_ = comm_.TryPost(OffsetOf(message), size, request, tag);
    return driver::StatusOf(comm_.post_call_name(), last_result_);
  });
}

absl::StatusOr<bool> CheckedStream::TestOldest() {
  const auto test = [this](size_t message, void* request) -> absl::StatusOr<bool> {
    const std::optional<RequestResult> outcome = comm_.Test(request);
    last_result_ = outcome ? outcome->result : Result::kSuccess;
    if (!outcome) return false;
    WEFT_RETURN_IF_ERROR(driver::StatusOf("test", outcome->result));
    Verify(message, outcome->size);
    comm_.Fill(OffsetOf(message), SizeOf(message), kPoisonSeed);
    return true;
  };
  absl::StatusOr<bool> done = loop_.TestOldest(test);
  if (done.value_or(false) && finished()) ExpectIdleSlotsUntouched();
  return done;
}

void CheckedStream::ExpectIdleSlotsUntouched() const {
  const size_t oldest = loop_.posted() - std::min(loop_.posted(), SlotCount(plan_));
  for (size_t message = oldest; message < loop_.completed(); ++message) ExpectUntouched(message);
}

size_t CheckedStream::SizeOf(size_t message) const {
  return plan_.size_of ? plan_.size_of(message) : plan_.size;
}

size_t CheckedStream::OffsetOf(size_t message) const {
  const size_t slot = message % SlotCount(plan_) * SlotSize(plan_);
  return plan_.guarded ? slot + kGuardBefore + (comm_.sending() ? kSenderShift : 0) : slot;
}

void CheckedStream::Prepare(size_t message) {
  const size_t offset = OffsetOf(message);
  const size_t size = SizeOf(message);
  if (comm_.sending()) return comm_.Fill(offset, size, plan_.seed + message);
  if (message >= SlotCount(plan_)) ExpectUntouched(message - SlotCount(plan_));
  if (!plan_.guarded) return;
  comm_.Fill(offset - kGuardBefore, kGuardBefore, kPoisonSeed);
  comm_.Fill(offset + size, kGuardAfter, kPoisonSeed);
}

void CheckedStream::Verify(size_t message, size_t reported) const {
  const size_t offset = OffsetOf(message);
  const size_t size = SizeOf(message);
  const auto fail = [&](const auto&... how) {
    Fail(absl::StrCat("message ", message + 1, ", of ", size, " bytes, ", how...));
  };
  // NCCL ignores the size reported for a send.
  if (reported != size && (!comm_.sending() || IsPedantic())) fail("was reported as ", reported);
  if (comm_.sending()) return;
  if (!comm_.HasPattern(offset, size, plan_.seed + message)) {
    fail("held other bytes when it was done");
  }
  if (plan_.guarded && !(comm_.HasPattern(offset - kGuardBefore, kGuardBefore, kPoisonSeed) &&
                         comm_.HasPattern(offset + size, kGuardAfter, kPoisonSeed))) {
    fail("changed the bytes around it");
  }
}

void CheckedStream::ExpectUntouched(size_t message) const {
  if (comm_.sending() || comm_.HasPattern(OffsetOf(message), SizeOf(message), kPoisonSeed)) return;
  FailureHandler::Current().FailNoThrow(
      absl::StrCat("the buffer of message ", message + 1, " was written after it was done"));
}

}  // namespace weft::check
