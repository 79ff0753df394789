#include "core/log.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/status.h"

namespace weft {
namespace {

void WriteToStderr(std::string_view text) {
  std::fprintf(stderr, "Weft: %s\n", Printable(text).c_str());
}

}  // namespace

void Log::SetSink(Sink sink) {
  LockGuard guard(mutex_);
  sink_ = std::move(sink);
}

void Log::Info(std::string_view text, Location location) {
  WriteToSink(Severity::kInfo, text, location);
}

void Log::Warn(std::string_view text, Location location) {
  if (!WriteToSink(Severity::kWarning, text, location)) WriteToStderr(text);
}

void Log::WarnOnce(std::string_view text, Location location) {
  if (IsFirstOccurrence(text)) Warn(text, location);
}

void Log::WarnToStderr(std::string_view text, Location location) {
  WriteToSink(Severity::kWarning, text, location);
  WriteToStderrOnce(text);
}

void Log::WarnToStderrOnce(std::string_view text, Location location) {
  if (IsFirstOccurrence(text)) WriteToSink(Severity::kWarning, text, location);
  WriteToStderrOnce(text);
}

void Log::ReportFailure(const absl::Status& status, Location location) {
  if (abort_on_failure_) {
    WarnToStderr(absl::StrCat(status.message(), "; aborting, as WEFT_ABORT_ON_ERROR is on"),
                 location);
    std::abort();
  }
  if (GoesToStderr(status)) {
    WarnToStderr(status.message(), location);
  } else {
    Warn(status.message(), location);
  }
}

bool Log::WriteToSink(Severity severity, std::string_view text, Location location) {
  LockGuard guard(mutex_);
  if (!sink_) return false;
  sink_(severity, Printable(text), location);
  return true;
}

void Log::WriteToStderrOnce(std::string_view text) {
  {
    LockGuard guard(mutex_);
    if (std::exchange(seen_[std::string(text)], true)) return;
  }
  WriteToStderr(text);
}

bool Log::IsFirstOccurrence(std::string_view topic) {
  LockGuard guard(mutex_);
  return seen_.try_emplace(std::string(topic), false).second;
}

std::string Printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return !absl::ascii_isprint(c); }, '?');
  return result;
}

}  // namespace weft
