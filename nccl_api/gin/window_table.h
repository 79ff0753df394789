#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/random.h"
#include "protocols/onesided/region_table.h"

namespace weft::gin {

// An id rather than a pointer, since NCCL's threads may use a window after it is deregistered. It
// is never 0, and fits in the pointer bits that NCCL's kernels keep.
enum class WindowId : uint64_t {};

struct WindowOffset {
  WindowId window;
  uint64_t offset;
};

// Symmetric memory: one memory region on every rank.
struct Window : NonMovable {
  onesided::Region* region = nullptr;
  // Indexed by rank.
  std::vector<onesided::Rkey> rkeys;
  // The number of unfinished transfers that use the window.
  size_t inflight = 0;
  // A get has written to this GPU memory since the last flush, or NCCL has asked to flush it.
  bool unflushed = false;
};

// A team's windows. Not thread-safe.
class WindowTable : NonMovable {
 public:
  WindowId Add(std::unique_ptr<Window> window);
  absl::StatusOr<Window*> Find(WindowId id) const;
  void Remove(WindowId id) { by_id_.erase(id); }
  // Returns the window of `location` if `size` bytes there lie within `rank`'s region. `what` names
  // the range in errors.
  absl::StatusOr<Window*> FindForRange(WindowOffset location, size_t size, uint32_t rank,
                                       const char* what) const;

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (const auto& [id, window] : by_id_) visit(*window);
  }

 private:
  absl::flat_hash_map<WindowId, std::unique_ptr<Window>> by_id_;
  // Starts at random, so that another team's id is not mistaken for one of ours.
  uint64_t last_id_ = RandomU64() >> 18;
};

}  // namespace weft::gin
