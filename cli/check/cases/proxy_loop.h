#pragma once

#include <functional>
#include <vector>

#include "cli/check/cases/case_side.h"

namespace weft::check {

// Describes the messages on one connection. The sender and the receiver use the same plan.
struct TrafficPlan {
  size_t buffer_size() const;

  size_t count = 1;
  // The size of the largest message.
  size_t size;
  // Maps a message's index to its size. If unset, every message has `size` bytes.
  std::function<size_t(size_t)> size_of;
  // Whether each receive is posted with `size` bytes, rather than its message's exact size.
  bool max_size_recvs = false;
  // Requests in flight. The default is NCCL's usual number.
  size_t depth = 8;
  std::function<int(size_t)> tag_of;
  uint64_t seed = 0;
};

// Drives one comm as NCCL's proxy does: posts up to the plan's depth, and tests only the oldest
// request. Like a GPU, it overwrites a buffer as soon as its request is done. The receiver checks
// sizes, contents and guard bytes, and that nothing is written after completion.
class ProxyLoop {
 public:
  ProxyLoop(TestComm& comm, TrafficPlan plan);

  bool finished() const { return completed_ == plan_.count; }
  // Returns whether a request was posted or completed.
  bool Step();
  void Finish();

 private:
  size_t SizeOf(size_t message) const;
  size_t OffsetOf(size_t message) const;
  bool TryPost();
  void Verify(size_t message, size_t reported);
  void ExpectUntouched(size_t message);

  TestComm& comm_;
  TrafficPlan plan_;
  std::vector<void*> requests_;
  size_t prepared_ = 0;
  size_t posted_ = 0;
  size_t completed_ = 0;
};

// Steps the loops round-robin until all have finished.
void FinishAll(std::vector<ProxyLoop>& proxies);

// Connects the two sides, runs the plan, and closes once both are done.
void RunTransfer(CaseSide& side, const TrafficPlan& plan);

// Sizes around each threshold at which plugins and providers are known to switch protocols.
std::vector<size_t> BoundarySizes();
// A plan with one message of each boundary size.
TrafficPlan BoundarySizePlan();

}  // namespace weft::check
