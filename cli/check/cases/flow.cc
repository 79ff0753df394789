#include "cli/check/cases/flow.h"

#include <algorithm>
#include <utility>

namespace weft::check {
namespace {

// Guard bytes before and after each message. They also misalign it, as in NCCL's bootstrap.
constexpr size_t kBefore = 3;
constexpr size_t kAfter = 200;
constexpr uint64_t kFiller = UINT64_MAX;

size_t Stride(const Plan& plan) { return kBefore + plan.size + kAfter; }

}  // namespace

size_t Plan::buffer_size() const { return std::min(count, depth) * Stride(*this) + 2; }

Flow::Flow(End& end, Plan plan) : end_(end), plan_(std::move(plan)), requests_(plan_.depth) {}

size_t Flow::SizeOf(size_t message) const {
  return plan_.size_of ? plan_.size_of(message) : plan_.size;
}

size_t Flow::OffsetOf(size_t message) const {
  // The sender and the receiver use different alignments.
  return message % plan_.depth * Stride(plan_) + kBefore + (end_.sending() ? 2 : 0);
}

bool Flow::TryPost() {
  const size_t offset = OffsetOf(posted_);
  const size_t size = SizeOf(posted_);
  if (prepared_ == posted_ && end_.sending()) {
    end_.Fill(offset, size, plan_.seed + posted_);
  } else if (prepared_ == posted_) {
    if (posted_ >= plan_.depth) ExpectUntouched(posted_ - plan_.depth);
    end_.Fill(offset - kBefore, kBefore, kFiller);
    end_.Fill(offset + size, kAfter, kFiller);
  }
  prepared_ = posted_ + 1;
  void*& request = requests_[posted_ % plan_.depth];
  Succeed(end_.posting_call(),
          end_.TryPost(offset, plan_.roomy && !end_.sending() ? plan_.size : size, &request,
                       plan_.tag_of ? plan_.tag_of(posted_) : 0));
  return request != nullptr;
}

void Flow::Judge(size_t message, size_t reported) {
  const size_t offset = OffsetOf(message);
  const size_t size = SizeOf(message);
  const auto fail = [&](const auto&... how) {
    Fail(absl::StrCat("message ", message + 1, ", of ", size, " bytes, ", how...));
  };
  // NCCL ignores the size reported for a send.
  if (reported != size && (!end_.sending() || Pedantic())) fail("was reported as ", reported);
  if (end_.sending()) return;
  if (!end_.Holds(offset, size, plan_.seed + message)) fail("held other bytes when it was done");
  if (!end_.Holds(offset - kBefore, kBefore, kFiller) ||
      !end_.Holds(offset + size, kAfter, kFiller)) {
    fail("changed the bytes around it");
  }
}

void Flow::ExpectUntouched(size_t message) {
  if (end_.Holds(OffsetOf(message), SizeOf(message), kFiller)) return;
  Fail(absl::StrCat("the buffer of message ", message + 1, " was written after it was done"));
}

bool Flow::Step() {
  const size_t before = posted_;
  while (posted_ < std::min(plan_.count, completed_ + plan_.depth) && TryPost()) ++posted_;
  if (posted_ == completed_) return false;
  const std::optional<Finished> oldest = end_.Test(requests_[completed_ % plan_.depth]);
  if (!oldest) return posted_ != before;
  Succeed("test", oldest->result);
  Judge(completed_, oldest->size);
  end_.Fill(OffsetOf(completed_), SizeOf(completed_), kFiller);
  ++completed_;
  if (finished() && !end_.sending()) {
    for (size_t i = completed_ - std::min(completed_, plan_.depth); i < completed_; ++i) {
      ExpectUntouched(i);
    }
  }
  return true;
}

void Flow::Finish() {
  while (!finished()) {
    Await(end_.sending() ? "a send to end" : "a receive to end", [this] { return Step(); });
  }
}

void FinishAll(std::vector<Flow>& flows) {
  while (!std::ranges::all_of(flows, &Flow::finished)) {
    Await("a message to arrive", [&] { return std::ranges::count_if(flows, &Flow::Step) != 0; });
  }
}

void Transfer(Side& side, const Plan& plan) {
  const auto end = side.Join(plan.buffer_size());
  Flow(*end, plan).Finish();
  side.Meet();
}

std::vector<size_t> TellingSizes() {
  // The last four are the largest payloads of an 8 KiB and a 16 KiB packet, and one byte more.
  std::vector<size_t> sizes = {0, 1, 7, 8, 5 * kMiB + 3, 8140, 8141, 16332, 16333};
  for (const size_t edge :
       {size_t{64}, size_t{128}, 4 * kKiB, 8 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  return sizes;
}

Plan EverySize() {
  const std::vector<size_t> sizes = TellingSizes();
  return {.count = sizes.size(),
          .size = std::ranges::max(sizes),
          .size_of = [sizes](size_t message) { return sizes[message]; },
          .depth = 1};
}

}  // namespace weft::check
