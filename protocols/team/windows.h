#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/random.h"
#include "protocols/onesided/regions.h"

namespace weft::team {

// A number, since NCCL's threads may use one that has been deregistered. It is never 0, and fits
// the bits of a pointer that NCCL's kernels keep.
enum class WindowId : uint64_t {};

struct Place {
  WindowId window;
  uint64_t offset;
};

// One region on every rank.
struct Window : Pinned {
  onesided::Region* own = nullptr;
  // By rank.
  std::vector<onesided::Key> keys;
  // The unfinished operations that name it.
  size_t users = 0;
  // A get has written to its GPU since the last flush.
  bool unflushed = false;
};

// A team's windows. Not thread-safe.
class Windows : Pinned {
 public:
  WindowId Add(std::unique_ptr<Window> window);
  absl::StatusOr<Window*> Find(WindowId id) const;
  void Remove(WindowId id) { by_id_.erase(id); }
  // The window of `size` bytes at `place`, if they lie within that rank's part of it.
  absl::StatusOr<Window*> Holding(Place place, size_t size, uint32_t rank, const char* what) const;

  template <typename Visitor>
  void ForEach(Visitor visit) const {
    for (const auto& [id, window] : by_id_) visit(*window);
  }

 private:
  absl::flat_hash_map<WindowId, std::unique_ptr<Window>> by_id_;
  // Random, so that another team's window is not mistaken for one of ours.
  uint64_t last_id_ = RandomWord() >> 18;
};

}  // namespace weft::team
