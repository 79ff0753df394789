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

// Why a trace is written. Each has one file.
enum class Cause : uint8_t { kError, kStall, kFailover, kRequest };

// Writes a process's metrics and traces, on a thread that holds no lock while it touches the
// folder. It is never destroyed, as its counters outlast every node and its thread may be stuck in
// the kernel. Thread-safe; in a forked child, the parent's does nothing.
class Reporter : Pinned {
 public:
  // Keeps the reporter writing, and gives it a log to warn in.
  class Membership : Pinned {
   public:
    // Does nothing unless the settings name a folder.
    Membership(const Settings& settings, Log& log);
    ~Membership() { End(); }

    // May be null.
    Reporter* reporter() const { return reporter_; }
    // The last to end waits a moment for the last files.
    void End();

   private:
    Reporter* const reporter_;
    Log& log_;
    std::atomic<bool> ended_ = false;
  };

  // Enters a station's reading, and gives it too. Nothing if the station stays busy.
  using Reader = std::function<std::optional<Reading>()>;
  // A station must not hold its own lock in these two.
  void Add(const void* station, Reader read);
  // It is read no more once this returns.
  void Remove(const void* station);
  // Under the station's lock, so that its readings come in order.
  void Enter(const Reading& reading);
  void Enter(const std::string& device, const PeerReading& peer);

  Recorder& RecorderOf(const std::string& device);
  // Has a trace written, unless that cause has lately had one.
  void AskForTrace(Cause cause, Recorder& of_device);
  // For before an abort: has the error trace written, and waits a moment for all that is due.
  void Flush();
  // For another thread to call now and then, as the reporter's cannot say that it is stuck.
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
  // Only keeps it reachable, for leak checkers.
  [[maybe_unused]] const Reporter* const earlier_;
  const Identity identity_ = Identity::OfThisProcess();
  // The thread's own.
  Folder folder_;
  // Zero while the thread rests.
  std::atomic<Instant> busy_since_;
  // How many calls the files answer.
  std::atomic<uint64_t> answered_ = 0;

  // Held while the sources are read, and so taken before any station's lock.
  Mutex sources_mutex_;
  std::vector<Source> sources_ ABSL_GUARDED_BY(sources_mutex_);

  Mutex books_mutex_;
  Books books_ ABSL_GUARDED_BY(books_mutex_);

  Mutex mutex_;
  std::map<std::string, Recorder> recorders_ ABSL_GUARDED_BY(mutex_);
  std::vector<Log*> members_ ABSL_GUARDED_BY(mutex_);
  Duration interval_ ABSL_GUARDED_BY(mutex_){};
  std::array<Wish, static_cast<size_t>(Cause::kRequest)> wishes_ ABSL_GUARDED_BY(mutex_);
  uint64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
  // How many members have begun to leave, and wait for the last files.
  size_t leaving_ ABSL_GUARDED_BY(mutex_) = 0;
  bool warned_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_ ABSL_GUARDED_BY(mutex_);
  Alarm alarm_;
};

}  // namespace weft::telemetry
