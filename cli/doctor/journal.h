#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/publisher.h"

namespace weft::doctor {

// The log and EnvInjector that a Runtime needs, with warnings kept for the report. Thread-safe,
// except for the EnvInjector.
class Journal : Pinned {
 public:
  // Never destroyed, as `environ` may point into the EnvInjector.
  static Journal& OfThisProcess() {
    static Journal* const kJournal = std::make_unique<Journal>().release();
    return *kJournal;
  }

  Journal() {
    log_.SetSink([this](Severity severity, const std::string& text, Log::Where) {
      const Guard guard(mutex_);
      if (severity == Severity::kWarning) warnings_.push_back(text);
    });
  }

  Log& log() { return log_; }
  Publisher& publisher() { return publisher_; }
  std::vector<std::string> TakeWarnings() {
    const Guard guard(mutex_);
    return std::exchange(warnings_, {});
  }

 private:
  Mutex mutex_;
  std::vector<std::string> warnings_ ABSL_GUARDED_BY(mutex_);
  Log log_;
  Publisher publisher_{log_};
};

// The user's environment without WEFT_METRICS_DIR, so that no files are added to a job's metrics.
inline Environment EnvironmentForANode() {
  Environment environment = Publisher::UsersEnvironment();
  environment.erase("WEFT_METRICS_DIR");
  return environment;
}

}  // namespace weft::doctor
