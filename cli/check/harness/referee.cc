#include "cli/check/harness/referee.h"

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace weft::check {
namespace {

// Bounds memory use, as a plugin may warn in every call of a loop that runs until the timeout.
constexpr size_t kMostWarnings = 10000;

struct CapturedLog {
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::array<std::array<char, 1024>, 32> remarks;
  size_t remark_count = 0;
};

// Never destroyed, as a plugin's threads may log during exit.
CapturedLog& Captured() {
  static CapturedLog* const kLog = std::make_unique<CapturedLog>().release();
  return *kLog;
}

Referee*& Appointed() {
  static constinit Referee* referee = nullptr;
  return referee;
}

}  // namespace

void Referee::Appoint(Referee& referee) { Appointed() = &referee; }
Referee& Referee::Current() { return *Appointed(); }

void Fail(const std::string& reason, Where where) {
  Referee::Current().Fail(reason, where);
  std::abort();
}

void Skip(const std::string& reason) {
  Referee::Current().Skip(reason);
  std::abort();
}

void Succeed(const char* call, Result result, Where where) {
  if (result != Result::kSuccess) Succeed(driver::FailureOf(call, result), where);
}

void Succeed(const absl::Status& status, Where where) {
  if (!status.ok()) Fail(std::string(status.message()), where);
}

void CaptureLog(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...) {
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  Referee::Current().Overhear(level, text.data());
  CapturedLog& log = Captured();
  const std::lock_guard guard(log.mutex);
  if (level != nccl::LogLevel::kWarn) {
    // Copies into a fixed ring, as some tests count heap allocations.
    auto& remark = log.remarks[log.remark_count++ % log.remarks.size()];
    std::copy_n(text.begin(), remark.size() - 1, remark.begin());
  } else if (log.warnings.size() < kMostWarnings) {
    log.warnings.emplace_back(text.data());
  }
}

std::vector<std::string> TakeRemarks() {
  CapturedLog& log = Captured();
  const std::lock_guard guard(log.mutex);
  std::vector<std::string> remarks;
  const size_t count = std::exchange(log.remark_count, 0);
  for (size_t i = count - std::min(count, log.remarks.size()); i < count; ++i) {
    remarks.emplace_back(log.remarks[i % log.remarks.size()].data());
  }
  return remarks;
}

std::vector<std::string> TakeWarnings() {
  const std::lock_guard guard(Captured().mutex);
  return std::exchange(Captured().warnings, {});
}

}  // namespace weft::check
