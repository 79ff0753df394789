#include "telemetry/flight_recorder.h"

#include <utility>

namespace weft::telemetry {
namespace {

template <typename Event>
Event& NextSlot(std::vector<Event>& ring, uint64_t& count, size_t capacity) {
  if (ring.size() < capacity) ring.emplace_back();
  return ring[count++ % capacity];
}

}  // namespace

void FlightRecorder::Record(TransferEvent::Kind kind, Instant start, Instant end, uint64_t size,
                            std::string_view peer) {
  LockGuard guard(mutex_);
  if (frozen_at_) return;
  TransferEvent& transfer = NextSlot(events_.transfers, transfer_count_, kMaxTransfers);
  transfer = {kind, start, end, size};
  peer.copy(transfer.peer.data(), transfer.peer.size() - 1);
}

void FlightRecorder::Record(LogEvent event) {
  LockGuard guard(mutex_);
  if (frozen_at_ && log_event_count_ - *frozen_at_ == kMaxLogEvents / 2) return;
  NextSlot(events_.log_events, log_event_count_, kMaxLogEvents) = std::move(event);
}

void FlightRecorder::Freeze() {
  LockGuard guard(mutex_);
  frozen_at_ = frozen_at_.value_or(log_event_count_);
}

FlightRecorder::Events FlightRecorder::Dump() {
  LockGuard guard(mutex_);
  frozen_at_.reset();
  return events_;
}

}  // namespace weft::telemetry
