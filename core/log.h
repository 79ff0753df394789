#pragma once

#include <atomic>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "core/lock.h"

namespace weft {

enum class Severity { kInfo, kWarning };

// Weft's logger. Every message passes through Printable, so a name inside it cannot forge a log
// line or inject terminal escapes. Thread-safe.
class Log : Pinned {
 public:
  using Where = std::source_location;
  using Sink = std::function<void(Severity, const std::string& text, Where)>;

  // Without a sink, warnings go to stderr and info messages are dropped.
  void SetSink(Sink sink);

  void Info(std::string_view text, Where where = Where::current());
  void Warn(std::string_view text, Where where = Where::current());
  // Logs each distinct text at most once.
  void WarnOnce(std::string_view text, Where where = Where::current());
  // Warns, and also prints each distinct text once to stderr: by default NCCL hides warnings.
  void Alert(std::string_view text, Where where = Where::current());
  void AlertOnce(std::string_view text, Where where = Where::current());
  // Logs `status` as a warning, and also to stderr if GoesToStderr(status).
  void Failure(const absl::Status& status, Where where = Where::current());
  // Makes ReportFailure abort the process, to get a core dump.
  void AbortOnFailure(bool wanted) { aborts_ = wanted; }
  // Returns true only on the first call with `topic`. Deduplicates messages whose text varies.
  bool IsFirst(std::string_view topic);

 private:
  bool WriteToSink(Severity severity, std::string_view text, Where where);

  std::atomic<bool> aborts_ = false;
  Mutex mutex_;
  Sink sink_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> said_ ABSL_GUARDED_BY(mutex_);
};

// Replaces control characters and non-ASCII bytes with '?', for quoting untrusted text.
std::string Printable(std::string_view text);

}  // namespace weft
