#include "protocols/team/windows.h"

#include <utility>

namespace weft::team {

WindowId Windows::Add(std::unique_ptr<Window> window) {
  return by_id_.emplace(WindowId{++last_id_}, std::move(window)).first->first;
}

absl::StatusOr<Window*> Windows::Find(WindowId id) const {
  const auto found = by_id_.find(id);
  if (found != by_id_.end()) return found->second.get();
  return absl::InvalidArgumentError("the memory handle is not registered with this group");
}

absl::StatusOr<Window*> Windows::Holding(Place place, size_t size, uint32_t rank,
                                         const char* what) const {
  absl::StatusOr<Window*> window = Find(place.window);
  if (!window.ok()) return Annotate(what, window.status());
  const uint64_t room = (*window)->keys[rank].size;
  if (size <= room && place.offset <= room - size) return window;
  return absl::InvalidArgumentError(absl::StrCat(what, ": ", size, " bytes at offset ",
                                                 place.offset, " lie outside the ", room,
                                                 " that rank ", rank, " has registered"));
}

}  // namespace weft::team
