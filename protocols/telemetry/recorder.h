#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"
#include "core/lock.h"

namespace weft::telemetry {

// Something frequent: a message, or a retry. Its size is fixed, so noting one allocates nothing.
struct Passage {
  enum class Kind : uint8_t { kSend, kReceive, kPut, kGet, kAtomic, kRetry };

  Kind kind;
  Instant start;
  Instant end;
  uint64_t size;
  // Cut short if need be, and ended by a zero.
  std::array<char, 87> peer;
};

// Something rare.
struct Incident {
  Instant at;
  // A literal.
  std::string_view what;
  std::string peer;
  std::string detail;
};

// The latest events on one device. Incidents are kept apart, so no traffic pushes them out.
// Thread-safe.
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
  // Keeps what led up to now for the next Copy: until then it notes no passages, and only half a
  // ring of incidents.
  void Hold();
  Events Copy();

 private:
  Mutex mutex_;
  Events events_ ABSL_GUARDED_BY(mutex_);
  uint64_t passages_noted_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t incidents_noted_ ABSL_GUARDED_BY(mutex_) = 0;
  // How many incidents there had been at the Hold.
  std::optional<uint64_t> held_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::telemetry
