#include "cli/check/harness/failure_handler.h"

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace weft::check {
namespace {

// Bounds memory use, as a plugin may warn in every call of a loop that runs until the timeout.
constexpr size_t kMaxWarnings = 10000;

struct LogBuffer {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::array<std::array<char, 1024>, 32> infos;
  size_t info_count = 0;
};

// Never destroyed, as a plugin's threads may log during exit.
LogBuffer& GlobalLogBuffer() {
  static LogBuffer* const kLog = std::make_unique<LogBuffer>().release();
  return *kLog;
}

FailureHandler*& InstalledHandler() {
  static constinit FailureHandler* handler = nullptr;
  return handler;
}

}  // namespace

void FailureHandler::Install(FailureHandler& handler) { InstalledHandler() = &handler; }
FailureHandler& FailureHandler::Current() { return *InstalledHandler(); }

void Fail(const std::string& reason, SourceLocation where) {
  FailureHandler::Current().Fail(reason, where);
  std::abort();
}

void Skip(const std::string& reason) {
  FailureHandler::Current().Skip(reason);
  std::abort();
}

void RequireOk(const char* call, Result result, SourceLocation where) {
  if (result != Result::kSuccess) RequireOk(driver::ErrorFromResult(call, result), where);
}

void RequireOk(const absl::Status& status, SourceLocation where) {
  if (!status.ok()) Fail(std::string(status.message()), where);
}

void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...) {
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  FailureHandler::Current().OnLog(level, text.data());
  LogBuffer& log = GlobalLogBuffer();
  const std::lock_guard guard(log.mutex);
  if (level != nccl::LogLevel::kWarn) {
    // Copies into a fixed ring, as some tests count heap allocations.
    auto& info = log.infos[log.info_count++ % log.infos.size()];
    std::copy_n(text.begin(), info.size() - 1, info.begin());
  } else if (log.warnings.size() < kMaxWarnings) {
    log.warnings.emplace_back(text.data());
  }
}

std::vector<std::string> TakeInfoLogs() {
  LogBuffer& log = GlobalLogBuffer();
  const std::lock_guard guard(log.mutex);
  std::vector<std::string> infos;
  const size_t count = std::exchange(log.info_count, 0);
  for (size_t i = count - std::min(count, log.infos.size()); i < count; ++i) {
    infos.emplace_back(log.infos[i % log.infos.size()].data());
  }
  return infos;
}

std::vector<std::string> TakeWarnings() {
  const std::lock_guard guard(GlobalLogBuffer().mutex);
  return std::exchange(GlobalLogBuffer().warnings, {});
}

}  // namespace weft::check
