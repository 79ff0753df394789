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

// Where Weft's messages go. Each is made Printable, so no name within one can forge a line or steer
// a terminal. Thread-safe.
class Log : Pinned {
 public:
  using Where = std::source_location;
  using Sink = std::function<void(Severity, const std::string& text, Where)>;

  // Without a sink, warnings go to stderr and the rest is dropped.
  void SetSink(Sink sink);

  void Info(std::string_view text, Where where = Where::current());
  void Warn(std::string_view text, Where where = Where::current());
  // A warning that this process gives at most once.
  void WarnOnce(std::string_view text, Where where = Where::current());
  // A warning that also goes to stderr, once: by default NCCL prints no warnings.
  void Alert(std::string_view text, Where where = Where::current());
  void AlertOnce(std::string_view text, Where where = Where::current());
  // Warns of a failure, or alerts if it is marked alarming.
  void Failure(const absl::Status& status, Where where = Where::current());
  // Makes every such failure end the process, for the sake of its core file.
  void AbortOnFailure(bool wanted) { aborts_ = wanted; }
  // True once per process, for a message whose topic repeats although its text does not.
  bool IsFirst(std::string_view topic);

 private:
  bool WriteToSink(Severity severity, std::string_view text, Where where);

  std::atomic<bool> aborts_ = false;
  Mutex mutex_;
  Sink sink_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> said_ ABSL_GUARDED_BY(mutex_);
};

// `text` with control characters and bytes outside ASCII replaced, for quoting outside text.
std::string Printable(std::string_view text);

}  // namespace weft
