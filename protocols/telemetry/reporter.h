#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "core/settings.h"
#include "core/thread.h"
#include "protocols/telemetry/books.h"
#include "protocols/telemetry/folder.h"
#include "protocols/telemetry/identity.h"
#include "protocols/telemetry/recorder.h"

namespace weft::telemetry {

// Why a trace is written. Each reason has its own file.
enum class Cause : uint8_t { kError, kStall, kFailover, kRequest };

// Writes a process's metrics and traces, on a thread that holds no lock during file I/O. It is
// never destroyed, since its counters outlive every runtime and its thread may be stuck in the
// kernel. Thread-safe. In a forked child, the parent's exporter does nothing.
class Reporter : Pinned {
 public:
  // Keeps the exporter's thread running, and provides a log for its warnings.
  class Membership : Pinned {
   public:
    // Does nothing unless WEFT_METRICS_DIR is set.
    Membership(const Settings& settings, Log& log);
    ~Membership() { End(); }

    // Null unless WEFT_METRICS_DIR is set.
    Reporter* reporter() const { return reporter_; }
    // Releasing the last reference waits up to 1 s for the final files.
    void End();

   private:
    Reporter* const reporter_;
    Log& log_;
    std::atomic<bool> ended_ = false;
  };

  // Samples a worker, calls AddSample, and returns the sample; or nullopt if the worker stays busy.
  using Reader = std::function<std::optional<Reading>()>;
  // The worker's lock must not be held in AddWorker or RemoveWorker.
  void Add(const void* station, Reader read);
  // The worker is not sampled again once this returns.
  void Remove(const void* station);
  // Call with the worker's lock held, so that its samples arrive in order.
  void Enter(const Reading& reading);
  void Enter(const std::string& device, const PeerReading& peer);

  Recorder& RecorderOf(const std::string& device);
  // Schedules a trace, unless one was written for that reason within the last minute.
  void AskForTrace(Cause cause, Recorder& of_device);
  // Schedules the error trace, and waits up to 1 s for all pending files.
  void Flush();
  // Warns if an export is stuck. Another thread must call this periodically.
  void CheckPulse(Instant now);

 private:
  struct Wish {
    bool wanted = false;
    Instant not_before;
  };
  struct Source {
    const void* station;
    Reader read;
    std::optional<Reading> latest;
  };
  struct Task {
    uint64_t calls;
    Duration interval;
    bool ended;
    std::vector<Cause> traces;
  };

  Reporter(const std::string& folder, const Reporter* earlier)
      : setting_(folder), earlier_(earlier), folder_(folder) {}

  static Reporter* For(const std::string& folder);
  bool inherited() const;
  void Join(Log& log, Duration interval);
  void Leave(Log& log);
  void Call() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitAnswer(uint64_t call);
  void Warn(std::string_view problem);

  void Run();
  Task NextTask();
  void Perform(Task task);
  Statement Collect();
  void Write(std::string_view suffix, std::string_view text);

  const std::string setting_;
  // Keeps the replaced exporter reachable, for leak checkers.
  [[maybe_unused]] const Reporter* const earlier_;
  const Identity identity_ = Identity::OfThisProcess();
  // Used only by the exporter's thread.
  Folder folder_;
  // When the current export began; zero between exports.
  std::atomic<Instant> busy_since_;
  // The latest `requested_generation_` whose export has finished.
  std::atomic<uint64_t> answered_ = 0;

  // Held while the workers are sampled, and so acquired before any worker's lock.
  Mutex sources_mutex_;
  std::vector<Source> sources_ ABSL_GUARDED_BY(sources_mutex_);

  Mutex books_mutex_;
  Books books_ ABSL_GUARDED_BY(books_mutex_);

  Mutex mutex_;
  std::map<std::string, Recorder> recorders_ ABSL_GUARDED_BY(mutex_);
  // One entry for each Ref.
  std::vector<Log*> members_ ABSL_GUARDED_BY(mutex_);
  Duration interval_ ABSL_GUARDED_BY(mutex_){};
  std::array<Wish, static_cast<size_t>(Cause::kRequest)> wishes_ ABSL_GUARDED_BY(mutex_);
  uint64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
  // The number of Refs that are being released, and may be waiting for the final files.
  size_t leaving_ ABSL_GUARDED_BY(mutex_) = 0;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_ ABSL_GUARDED_BY(mutex_);
  Alarm alarm_;
};

}  // namespace weft::telemetry
