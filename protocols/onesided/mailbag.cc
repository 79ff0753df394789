#include "protocols/onesided/mailbag.h"

#include <utility>

namespace weft::onesided {
namespace {

[[gnu::cold, gnu::noinline]] void AlertOfDropped(Tag tag, Log& log) {
  log.AlertOnce(absl::StrCat("dropped messages with the tag ", tag, ", which has no handler"));
}

}  // namespace

size_t Mailbag::DeliverMessages(const Handlers& handlers, Log& log) {
  size_t count = 0;
  for (size_t slot = 0, end = std::exchange(used_, 0); slot != end; ++count) {
    const auto [from, size, tag] = letters_[slot];
    const std::span message(reinterpret_cast<std::byte*>(letters_.data() + slot + 1), size);
    slot += SlotsFor(size);
    if (const Handler& handler = handlers[tag]; handler.run != nullptr) [[likely]] {
      handler.run(handler.context, from, tag, message);
    } else {
      AlertOfDropped(tag, log);
    }
  }
  return count;
}

size_t Mailbag::DeliverNotices() {
  for (Notice& notice : notices_) {
    notice.callback.run(
        {*notice.peer, notice.local, notice.region, notice.callback.opaque, notice.status});
    notice.fragment = {};
  }
  const size_t count = notices_.size();
  notices_.clear();
  return count;
}

}  // namespace weft::onesided
