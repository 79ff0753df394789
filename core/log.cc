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
  Guard guard(mutex_);
  sink_ = std::move(sink);
}

void Log::Info(std::string_view text, Where where) { WriteToSink(Severity::kInfo, text, where); }

void Log::Warn(std::string_view text, Where where) {
  if (!WriteToSink(Severity::kWarning, text, where)) WriteToStderr(text);
}

void Log::WarnOnce(std::string_view text, Where where) {
  if (IsFirst(text)) Warn(text, where);
}

void Log::Alert(std::string_view text, Where where) {
  WriteToSink(Severity::kWarning, text, where);
  if (IsFirst(text)) WriteToStderr(text);
}

void Log::AlertOnce(std::string_view text, Where where) {
  if (!IsFirst(text)) return;
  WriteToSink(Severity::kWarning, text, where);
  WriteToStderr(text);
}

void Log::Failure(const absl::Status& status, Where where) {
  if (aborts_) {
    Alert(absl::StrCat(status.message(), "; aborting, as WEFT_ABORT_ON_ERROR is on"), where);
    std::abort();
  }
  if (IsAlarming(status)) {
    Alert(status.message(), where);
  } else {
    Warn(status.message(), where);
  }
}

bool Log::WriteToSink(Severity severity, std::string_view text, Where where) {
  Guard guard(mutex_);
  if (!sink_) return false;
  sink_(severity, Printable(text), where);
  return true;
}

bool Log::IsFirst(std::string_view topic) {
  Guard guard(mutex_);
  return said_.emplace(topic).second;
}

std::string Printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return !absl::ascii_isprint(c); }, '?');
  return result;
}

}  // namespace weft
