#pragma once

#include <atomic>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/lock.h"

namespace weft {

enum class Severity { kInfo, kWarning };

// Weft's logger. Every message passes through Printable, so a name inside it cannot forge a log
// line or inject terminal escapes. Thread-safe.
class Log : NonMovable {
 public:
  using Location = std::source_location;
  using Sink = std::function<void(Severity, const std::string& text, Location)>;

  // Without a sink, warnings go to stderr and info messages are dropped.
  void SetSink(Sink sink);

  void Info(std::string_view text, Location location = Location::current());
  void Warn(std::string_view text, Location location = Location::current());
  // Logs each distinct text at most once.
  void WarnOnce(std::string_view text, Location location = Location::current());
  // Warns, and also prints each distinct text once to stderr: by default NCCL hides warnings.
  void WarnToStderr(std::string_view text, Location location = Location::current());
  void WarnToStderrOnce(std::string_view text, Location location = Location::current());
  // Logs `status` as a warning, and also to stderr if GoesToStderr(status).
  void ReportFailure(const absl::Status& status, Location location = Location::current());
  // Makes ReportFailure abort the process, to get a core dump.
  void SetAbortOnFailure(bool enabled) { abort_on_failure_ = enabled; }
  // Returns true only on the first call with `topic`. Deduplicates messages whose text varies.
  bool IsFirstOccurrence(std::string_view topic);

 private:
  bool WriteToSink(Severity severity, std::string_view text, Location location);
  void WriteToStderrOnce(std::string_view text);

  std::atomic<bool> abort_on_failure_ = false;
  Mutex mutex_;
  Sink sink_ ABSL_GUARDED_BY(mutex_);
  // Each topic or text so far, and whether it has been printed to stderr.
  absl::flat_hash_map<std::string, bool> seen_ ABSL_GUARDED_BY(mutex_);
};

// Replaces control characters and non-ASCII bytes with '?', for quoting untrusted text.
std::string Printable(std::string_view text);

}  // namespace weft
