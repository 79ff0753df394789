#include "protocols/onesided/completion_batch.h"

#include <utility>

namespace weft::onesided {
namespace {

[[gnu::cold, gnu::noinline]] void WarnOfDropped(Tag tag, Log& log) {
  log.WarnToStderrOnce(
      absl::StrCat("dropped messages with the tag ", tag, ", which has no handler"));
}

}  // namespace

size_t CompletionBatch::DeliverMessages(const Handlers& handlers, Log& log) {
  size_t count = 0;
  for (size_t slot = 0, end = std::exchange(used_slots_, 0); slot != end; ++count) {
    const auto [from, size, tag] = message_slots_[slot];
    const std::span message(reinterpret_cast<std::byte*>(message_slots_.data() + slot + 1), size);
    slot += SlotsFor(size);
    if (const Handler& handler = handlers[tag]; handler.run != nullptr) [[likely]] {
      handler.run(handler.context, from, tag, message);
    } else {
      WarnOfDropped(tag, log);
    }
  }
  return count;
}

size_t CompletionBatch::DeliverCompletions() {
  for (Completion& completion : completions_) {
    completion.callback.run({*completion.peer, completion.local, completion.region,
                             completion.callback.opaque, completion.status});
    completion.fragment = {};
  }
  const size_t count = completions_.size();
  completions_.clear();
  return count;
}

}  // namespace weft::onesided
