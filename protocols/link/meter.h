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

// Where all that runs on a station says what has happened. Counting is always on, being cheaper
// than asking whether it is; timing and recording need a reporter. Not thread-safe. It must outlive
// the station's peers.
class Meter : Pinned {
 public:
  using Kind = telemetry::Passage::Kind;

  struct Subject {
    std::string_view device;
    std::vector<std::string> rails;
    bool has_standby;
    ProtocolId protocol;
  };

  // The reporter may be null.
  Meter(const Subject& subject, const Settings& settings, telemetry::Reporter* reporter);
  ~Meter();

  telemetry::Reporter* reporter() const { return reporter_; }
  telemetry::RailReading& rail(size_t index) { return reading_.rails[index]; }
  void OnOpened(EndpointId endpoint);
  // Nothing is awaited from then on, though no survey says so.
  void OnShut() { shut_ = true; }

  void Enlist(Peer& peer);
  void Discharge(Peer& peer);

  // Whether the next message is to be timed. That is a hundred a second, unless all are.
  bool wants_sample() const { return wants_sample_; }
  bool TakeSample() { return wants_sample_ && std::exchange(wants_sample_, times_all_); }
  void Tick(Instant now) {
    if (now < sample_due_) return;
    sample_due_ = now + kSampleSpacing;
    wants_sample_ = true;
  }
  void OnTimed(Peer& peer, Kind kind, Instant start, size_t size);

  // `what` is a literal, and the peer may be null.
  void Note(std::string_view what, const Peer* peer, std::string_view detail = {});
  void OnRetry(Peer& peer, const Path& path, size_t size);
  void OnProviderError(const Peer& peer, size_t index, const absl::Status& error);
  // These three have a trace written.
  void OnRailOut(Peer& peer, const Path& path, std::string_view text);
  void OnStall(const Peer* peer, std::string_view text);
  void OnError(std::string_view what, Peer* peer, const absl::Status& error);
  // Has the trace written first, if the error is going to abort the process.
  void BeforeReturningError();

  // Hands the counts to the reporter, and gives them with what is waiting.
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
  // sendrecv's messages go by no piece or packet.
  const bool bypasses_link_;
  bool wants_sample_ = times_all_;
  bool shut_ = false;
  Instant sample_due_;
  // The next one, but for its peers.
  telemetry::Reading reading_;
  // Also those that have left the link, and whose comms still hold messages.
  std::vector<Peer*> peers_;
};

}  // namespace weft::link
