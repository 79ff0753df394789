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
  if (held_at_) return;
  Passage& passage = NextPlace(events_.passages, passages_noted_, kPassages);
  passage = {kind, start, end, size};
  peer.copy(passage.peer.data(), passage.peer.size() - 1);
}

void Recorder::Note(Incident incident) {
  Guard guard(mutex_);
  if (held_at_ && incidents_noted_ - *held_at_ == kIncidents / 2) return;
  NextPlace(events_.incidents, incidents_noted_, kIncidents) = std::move(incident);
}

void Recorder::Hold() {
  Guard guard(mutex_);
  held_at_ = held_at_.value_or(incidents_noted_);
}

Recorder::Events Recorder::Copy() {
  Guard guard(mutex_);
  held_at_.reset();
  return events_;
}

}  // namespace weft::telemetry
