#include "nccl_api/gin/window_table.h"

#include <utility>

namespace weft::gin {

WindowId WindowTable::Add(std::unique_ptr<Window> window) {
  return by_id_.emplace(WindowId{++last_id_}, std::move(window)).first->first;
}

absl::StatusOr<Window*> WindowTable::Find(WindowId id) const {
  const auto found = by_id_.find(id);
  if (found != by_id_.end()) return found->second.get();
  return absl::InvalidArgumentError("the memory handle is not registered with this group");
}

absl::StatusOr<Window*> WindowTable::FindForRange(WindowOffset location, size_t size, uint32_t rank,
                                                  const char* what) const {
  absl::StatusOr<Window*> window = Find(location.window);
  if (!window.ok()) return Annotate(what, window.status());
  const uint64_t window_size = (*window)->rkeys[rank].size;
  if (size <= window_size && location.offset <= window_size - size) return window;
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", size, " bytes at offset ",
                                                 location.offset, " lie outside the ", window_size,
                                                 " that rank ", rank, " has registered"));
}

}  // namespace weft::gin
