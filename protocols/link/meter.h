#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/settings.h"
#include "protocols/link/peer.h"
#include "protocols/telemetry/reading.h"
#include "protocols/telemetry/recorder.h"

namespace weft::telemetry {
class Reporter;
enum class Cause : uint8_t;
}  // namespace weft::telemetry

namespace weft::link {

// A worker's counters, latency samples and events. Counting is always on, as it is cheaper than
// checking whether it is enabled; timing and the flight recorder need an exporter. Not thread-safe.
// It must outlive the worker's peers.
class Meter : Pinned {
 public:
  using Kind = telemetry::Passage::Kind;

  struct Subject {
    std::string_view device;
    std::vector<std::string> rails;
    bool has_standby;
    ProtocolId protocol;
  };

  // `exporter` may be null.
  Meter(const Subject& subject, const Settings& settings, telemetry::Reporter* reporter);
  ~Meter();

  telemetry::Reporter* reporter() const { return reporter_; }
  telemetry::RailReading& rail(size_t index) { return reading_.rails[index]; }
  void OnOpened(EndpointId endpoint);
  // The rails have closed, so the peers' last recorded backlogs are stale and are not reported.
  void OnShut() { shut_ = true; }

  void Enlist(Peer& peer);
  void Discharge(Peer& peer);

  // Whether to time the next message: 100 a second, or all when messages are traced.
  bool wants_sample() const { return wants_sample_; }
  bool TakeSample() { return wants_sample_ && std::exchange(wants_sample_, times_all_); }
  void Tick(Instant now) {
    if (now < sample_due_) return;
    sample_due_ = now + kSampleSpacing;
    wants_sample_ = true;
  }
  void OnTimed(Peer& peer, Kind kind, Instant start, size_t size);

  // Adds an event to the flight recorder. `what` must be a string literal; `peer` may be null.
  void Note(std::string_view what, const Peer* peer, std::string_view detail = {});
  void OnRetry(Peer& peer, const Path& path, size_t size);
  void OnProviderError(const Peer& peer, size_t index, const absl::Status& error);
  // These three also request a trace file.
  void OnRailOut(Peer& peer, const Path& path, std::string_view text);
  void OnStall(const Peer* peer, std::string_view text);
  void OnError(std::string_view what, Peer* peer, const absl::Status& error);
  // Writes the trace at once if the error is going to abort the process.
  void BeforeReturningError();

  // Moves the counters to the exporter, and returns them together with the current backlogs.
  telemetry::Reading Read();

 private:
  static constexpr Duration kSampleSpacing = std::chrono::milliseconds(10);

  telemetry::PeerReading ReadPeer(Peer& peer);
  telemetry::Counts& CountsOf(const Peer* peer);
  void AskForTrace(telemetry::Cause cause);

  telemetry::Reporter* const reporter_;
  telemetry::Recorder* const recorder_;
  const bool times_all_;
  const bool aborts_;
  // sendrecv's messages are neither stripes nor packets, so the rail's counters miss them.
  const bool bypasses_link_;
  bool wants_sample_ = times_all_;
  bool shut_ = false;
  Instant sample_due_;
  // The sample being accumulated, apart from its per-peer part.
  telemetry::Reading reading_;
  // Includes disconnected peers whose comms still hold messages.
  std::vector<Peer*> peers_;
};

}  // namespace weft::link
