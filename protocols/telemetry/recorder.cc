#include "protocols/telemetry/recorder.h"

#include <utility>

namespace weft::telemetry {
namespace {

template <typename Event>
Event& NextPlace(std::vector<Event>& ring, uint64_t& noted, size_t most) {
  if (ring.size() < most) ring.emplace_back();
  return ring[noted++ % most];
}

}  // namespace

void Recorder::Note(Passage::Kind kind, Instant start, Instant end, uint64_t size,
                    std::string_view peer) {
  Guard guard(mutex_);
  if (held_) return;
  Passage& passage = NextPlace(events_.passages, passages_noted_, kPassages);
  passage = {kind, start, end, size};
  peer.copy(passage.peer.data(), passage.peer.size() - 1);
}

void Recorder::Note(Incident incident) {
  Guard guard(mutex_);
  NextPlace(events_.incidents, incidents_noted_, kIncidents) = std::move(incident);
}

void Recorder::Hold() {
  Guard guard(mutex_);
  held_ = true;
}

Recorder::Events Recorder::Copy() {
  Guard guard(mutex_);
  held_ = false;
  return events_;
}

}  // namespace weft::telemetry
