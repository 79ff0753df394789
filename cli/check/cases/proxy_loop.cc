#include "cli/check/cases/proxy_loop.h"

#include <algorithm>
#include <utility>

namespace weft::check {
namespace {

// Guard bytes before and after each message. They also misalign it, as in NCCL's bootstrap.
constexpr size_t kGuardBefore = 3;
constexpr size_t kGuardAfter = 200;
constexpr uint64_t kGuardSeed = UINT64_MAX;

size_t Stride(const TrafficPlan& plan) { return kGuardBefore + plan.size + kGuardAfter; }

}  // namespace

size_t TrafficPlan::buffer_size() const { return std::min(count, depth) * Stride(*this) + 2; }

ProxyLoop::ProxyLoop(TestComm& comm, TrafficPlan plan)
    : comm_(comm), plan_(std::move(plan)), requests_(plan_.depth) {}

size_t ProxyLoop::SizeOf(size_t message) const {
  return plan_.size_of ? plan_.size_of(message) : plan_.size;
}

size_t ProxyLoop::OffsetOf(size_t message) const {
  // The sender and the receiver use different alignments.
  return message % plan_.depth * Stride(plan_) + kGuardBefore + (comm_.sending() ? 2 : 0);
}

bool ProxyLoop::TryPost() {
  const size_t offset = OffsetOf(posted_);
  const size_t size = SizeOf(posted_);
  if (prepared_ == posted_ && comm_.sending()) {
    comm_.Fill(offset, size, plan_.seed + posted_);
  } else if (prepared_ == posted_) {
    if (posted_ >= plan_.depth) ExpectUntouched(posted_ - plan_.depth);
    comm_.Fill(offset - kGuardBefore, kGuardBefore, kGuardSeed);
    comm_.Fill(offset + size, kGuardAfter, kGuardSeed);
  }
  prepared_ = posted_ + 1;
  void*& request = requests_[posted_ % plan_.depth];
  RequireOk(comm_.post_call_name(),
            comm_.TryPost(offset, plan_.max_size_recvs && !comm_.sending() ? plan_.size : size,
                          &request, plan_.tag_of ? plan_.tag_of(posted_) : 0));
  return request != nullptr;
}

void ProxyLoop::Verify(size_t message, size_t reported) {
  const size_t offset = OffsetOf(message);
  const size_t size = SizeOf(message);
  const auto fail = [&](const auto&... how) {
    Fail(absl::StrCat("message ", message + 1, ", of ", size, " bytes, ", how...));
  };
  // NCCL ignores the size reported for a send.
  if (reported != size && (!comm_.sending() || IsPedantic())) fail("was reported as ", reported);
  if (comm_.sending()) return;
  if (!comm_.HasPattern(offset, size, plan_.seed + message))
    fail("held other bytes when it was done");
  if (!comm_.HasPattern(offset - kGuardBefore, kGuardBefore, kGuardSeed) ||
      !comm_.HasPattern(offset + size, kGuardAfter, kGuardSeed)) {
    fail("changed the bytes around it");
  }
}

void ProxyLoop::ExpectUntouched(size_t message) {
  if (comm_.HasPattern(OffsetOf(message), SizeOf(message), kGuardSeed)) return;
  Fail(absl::StrCat("the buffer of message ", message + 1, " was written after it was done"));
}

bool ProxyLoop::Step() {
  const size_t before = posted_;
  while (posted_ < std::min(plan_.count, completed_ + plan_.depth) && TryPost()) ++posted_;
  if (posted_ == completed_) return false;
  const std::optional<RequestResult> oldest = comm_.Test(requests_[completed_ % plan_.depth]);
  if (!oldest) return posted_ != before;
  RequireOk("test", oldest->result);
  Verify(completed_, oldest->size);
  comm_.Fill(OffsetOf(completed_), SizeOf(completed_), kGuardSeed);
  ++completed_;
  if (finished() && !comm_.sending()) {
    for (size_t i = completed_ - std::min(completed_, plan_.depth); i < completed_; ++i) {
      ExpectUntouched(i);
    }
  }
  return true;
}

void ProxyLoop::Finish() {
  while (!finished()) {
    Await(comm_.sending() ? "a send to complete" : "a receive to complete",
          [this] { return Step(); });
  }
}

void FinishAll(std::vector<ProxyLoop>& proxies) {
  while (!std::ranges::all_of(proxies, &ProxyLoop::finished)) {
    Await("a message to arrive",
          [&] { return std::ranges::count_if(proxies, &ProxyLoop::Step) != 0; });
  }
}

void RunTransfer(CaseSide& side, const TrafficPlan& plan) {
  const auto comm = side.Connect(plan.buffer_size());
  ProxyLoop(*comm, plan).Finish();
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
