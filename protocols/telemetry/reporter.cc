#include "protocols/telemetry/reporter.h"

#include <unistd.h>

#include <exception>
#include <memory>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "protocols/telemetry/exposition.h"
#include "protocols/telemetry/trace.h"

namespace weft::telemetry {
namespace {

// How long a finalize, an exit or an abort waits for the files to be written.
constexpr Duration kPatienceAtTheEnd = std::chrono::seconds(1);
constexpr Duration kPatienceWithFolder = std::chrono::seconds(10);
// The minimum time between traces for one reason. Faults come in bursts, and the first says most.
constexpr Duration kTraceSpacing = std::chrono::minutes(1);
constexpr std::array kCauseNames = {"error", "stall", "failover", "request"};

}  // namespace

Reporter::Membership::Membership(const Settings& settings, Log& log)
    : reporter_(settings.metrics_dir.empty() ? nullptr : For(settings.metrics_dir)), log_(log) {
  if (reporter_ != nullptr) reporter_->Join(log, settings.metrics_interval);
}

void Reporter::Membership::End() {
  if (reporter_ != nullptr && !ended_.exchange(true)) reporter_->Leave(log_);
}

// Lock-free, since a forked child could inherit a lock that is held.
Reporter* Reporter::For(const std::string& folder) {
  static constinit std::atomic<Reporter*> current = nullptr;
  Reporter* reporter = current.load();
  while (reporter == nullptr || reporter->inherited() || reporter->setting_ != folder) {
    auto fresh = absl::WrapUnique(new Reporter(folder, reporter));
    if (current.compare_exchange_strong(reporter, fresh.get())) reporter = fresh.release();
  }
  return reporter;
}

bool Reporter::inherited() const { return getpid() != identity_.pid; }

void Reporter::Join(Log& log, Duration interval) {
  absl::Status started;
  {
    Guard guard(mutex_);
    members_.push_back(&log);
    interval_ = interval;
    if (running_) {
      Call();
    } else {
      // Safe under the mutex: a thread that has cleared `running_` does not take it again.
      if (thread_.joinable()) thread_.join();
      started = alarm_.Prepare();
      if (started.ok()) started = StartThread("weft-metrics", [this] { Run(); }, thread_);
      running_ = started.ok();
    }
  }
  if (!started.ok()) Warn(absl::StrCat("cannot start their thread: ", started.message()));
}

void Reporter::Leave(Log& log) {
  if (inherited()) return;
  uint64_t call = 0;
  {
    Guard guard(mutex_);
    if (++leaving_ == members_.size() && running_) {
      Call();
      call = calls_;
    }
  }
  AwaitAnswer(call);
  Guard guard(mutex_);
  --leaving_;
  members_.erase(std::ranges::find(members_, &log));
  if (!running_ && thread_.joinable()) thread_.join();
}

void Reporter::Call() {
  ++calls_;
  alarm_.Ring();
}

void Reporter::AwaitAnswer(uint64_t call) {
  const Instant start = Clock::now();
  while (answered_ < call) {
    const Instant busy_since = busy_since_;
    // Counts from the start of a stuck export, so that a hung directory delays only one finalize.
    const Instant since = busy_since != Instant() ? std::min(start, busy_since) : start;
    if (Clock::now() - since >= kPatienceAtTheEnd) return Warn("it does not answer");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void Reporter::Warn(std::string_view problem) {
  Guard guard(mutex_);
  if (members_.empty() || std::exchange(warned_, true)) return;
  members_.front()->Alert(absl::StrCat("metrics and traces are not reaching ", setting_,
                                       " (WEFT_METRICS_DIR): ", problem, "; the job carries on"));
}

void Reporter::Add(const void* station, Reader read) {
  Guard guard(sources_mutex_);
  sources_.push_back({station, std::move(read)});
}

void Reporter::Remove(const void* station) {
  if (inherited()) return;
  Guard guard(sources_mutex_);
  std::erase_if(sources_, [station](const Source& source) { return source.station == station; });
}

void Reporter::Enter(const Reading& reading) {
  if (inherited()) return;
  Guard guard(books_mutex_);
  books_.Enter(reading);
}

void Reporter::Enter(const std::string& device, const PeerReading& peer) {
  if (inherited()) return;
  Guard guard(books_mutex_);
  books_.Enter(device, peer);
}

Recorder& Reporter::RecorderOf(const std::string& device) {
  Guard guard(mutex_);
  return recorders_[device];
}

void Reporter::AskForTrace(Cause cause, Recorder& of_device) {
  Guard guard(mutex_);
  Wish& wish = wishes_.at(static_cast<size_t>(cause));
  if (Clock::now() < wish.not_before || std::exchange(wish.wanted, true)) return;
  of_device.Hold();
  Call();
}

void Reporter::Flush() {
  uint64_t call = 0;
  {
    Guard guard(mutex_);
    if (!running_) return;
    wishes_[static_cast<size_t>(Cause::kError)].wanted = true;
    Call();
    call = calls_;
  }
  AwaitAnswer(call);
}

void Reporter::CheckPulse(Instant now) {
  const Instant since = busy_since_;
  if (since != Instant() && now - since > kPatienceWithFolder) Warn("it does not answer");
}

void Reporter::Run() {
  for (;;) {
    const Task task = NextTask();
    const Instant start = Clock::now();
    busy_since_ = start;
    try {
      Perform(task);
    } catch (const std::exception& error) {
      Warn(error.what());
    }
    busy_since_ = Instant();
    {
      Guard guard(mutex_);
      answered_ = task.calls;
      running_ = !task.ended || calls_ != task.calls;
      if (!running_) return;
    }
    // Sleeps at least half an interval, so that slow writes do not cause back-to-back sampling.
    alarm_.Sleep(std::max(start + task.interval - Clock::now(), task.interval / 2));
  }
}

Reporter::Task Reporter::NextTask() {
  Guard guard(mutex_);
  Task task{calls_, interval_, leaving_ == members_.size(), {}};
  const Instant now = Clock::now();
  for (size_t i = 0; i < wishes_.size(); ++i) {
    if (!wishes_[i].wanted) continue;
    wishes_[i] = {.not_before = now + kTraceSpacing};
    task.traces.push_back(static_cast<Cause>(i));
  }
  return task;
}

void Reporter::Perform(Task task) {
  if (folder_.TakeRequest()) task.traces.push_back(Cause::kRequest);
  const Statement statement = Collect();
  if (!task.traces.empty()) {
    std::map<std::string, Recorder::Events> events;
    {
      Guard guard(mutex_);
      for (auto& [device, recorder] : recorders_) events[device] = recorder.Copy();
    }
    const std::string trace =
        AsTrace(identity_, {Clock::now(), WallClock::now()}, events, statement);
    for (const Cause cause : task.traces) {
      Write(absl::StrCat(".", kCauseNames[static_cast<size_t>(cause)], ".trace.json"), trace);
    }
  }
  Write(".prom", AsMetrics(identity_, {WallClock::now(), task.interval, task.ended}, statement));
}

Statement Reporter::Collect() {
  Guard reading(sources_mutex_);
  std::vector<Reading> open;
  for (Source& source : sources_) {
    if (std::optional<Reading> fresh = source.read()) source.latest = std::move(fresh);
    if (source.latest) open.push_back(*source.latest);
  }
  Guard guard(books_mutex_);
  return books_.Close(open);
}

void Reporter::Write(std::string_view suffix, std::string_view text) {
  const absl::Status status = folder_.Replace(absl::StrCat(identity_.name, suffix), text);
  if (!status.ok()) Warn(status.message());
}

}  // namespace weft::telemetry
