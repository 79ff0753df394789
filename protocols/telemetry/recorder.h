#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"
#include "core/lock.h"

namespace weft::telemetry {

// A frequent event: a message, or a retry. Its size is fixed, so recording it does not allocate.
struct Passage {
  enum class Kind : uint8_t { kSend, kReceive, kPut, kGet, kAtomic, kRetry };

  Kind kind;
  Instant start;
  Instant end;
  uint64_t size;
  // The peer's name, truncated if needed, and NUL-terminated.
  std::array<char, 87> peer;
};

// A rare event, such as an error or a rail that went down.
struct Incident {
  Instant at;
  // Must be a string literal.
  std::string_view what;
  std::string peer;
  std::string detail;
};

// The latest events on one device. Log events have their own ring, so that transfers cannot evict
// them. Thread-safe.
class Recorder : Pinned {
 public:
  static constexpr size_t kPassages = 4096;
  static constexpr size_t kIncidents = 1024;

  // In no particular order.
  struct Events {
    std::vector<Passage> passages;
    std::vector<Incident> incidents;
  };

  Recorder() { events_.passages.reserve(kPassages); }

  void Note(Passage::Kind kind, Instant start, Instant end, uint64_t size, std::string_view peer);
  void Note(Incident incident);
  // Preserves the recent history for the next Dump. Until then, drops all new transfers, and
  // records at most half a ring of log events.
  void Hold();
  Events Copy();

 private:
  Mutex mutex_;
  Events events_ ABSL_GUARDED_BY(mutex_);
  uint64_t passages_noted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t incidents_noted_ ABSL_GUARDED_BY(mutex_) = 0;
  // The value of `log_event_count_` at the Freeze; nullopt if not frozen.
  std::optional<uint64_t> held_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::telemetry
