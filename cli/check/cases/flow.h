#pragma once

#include <functional>
#include <vector>

#include "cli/check/cases/side.h"

namespace weft::check {

// The messages on one connection, which both its ends know.
struct Plan {
  size_t buffer_size() const;

  size_t count = 1;
  // Of the largest.
  size_t size;
  // By number. If it is not set, all are the largest.
  std::function<size_t(size_t)> size_of;
  // Whether each receive has room for the largest, rather than for just its message.
  bool roomy = false;
  // NCCL's usual number in flight.
  size_t depth = 8;
  std::function<int(size_t)> tag_of;
  uint64_t seed = 0;
};

// Drives one end as NCCL's proxy does: it posts while it has room, and tests only the oldest
// request. Like a GPU, it overwrites a buffer as soon as its request is done. A receiver checks
// each size and byte, the bytes around, and that none lands later.
class Flow {
 public:
  Flow(End& end, Plan plan);

  bool finished() const { return completed_ == plan_.count; }
  // Whether it got any further.
  bool Step();
  void Finish();

 private:
  size_t SizeOf(size_t message) const;
  size_t OffsetOf(size_t message) const;
  bool TryPost();
  void Judge(size_t message, size_t reported);
  void ExpectUntouched(size_t message);

  End& end_;
  Plan plan_;
  std::vector<void*> requests_;
  size_t prepared_ = 0;
  size_t posted_ = 0;
  size_t completed_ = 0;
};

// Steps them in turn until all have finished.
void FinishAll(std::vector<Flow>& flows);

// Connects the two sides, carries out the plan, and closes once both are done.
void Transfer(Side& side, const Plan& plan);

// Around each size at which plugins and providers are known to change their method.
std::vector<size_t> TellingSizes();
// One of each of those.
Plan EverySize();

}  // namespace weft::check
