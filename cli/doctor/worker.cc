#include "cli/doctor/worker.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <tuple>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/log.h"

namespace weft::doctor {
namespace {

constexpr Duration kTimeToEnd = std::chrono::seconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Start(absl::FunctionRef<void(driver::Line&)> body) {
  FileDescriptor output(memfd_create("output", MFD_CLOEXEC));
  if (!output.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  WEFT_ASSIGN_OR_RETURN(auto ends, driver::Line::Pair(kTimeToEnd));
  std::optional<driver::Line> ours = std::move(ends.first);
  WEFT_ASSIGN_OR_RETURN(driver::Child child, driver::Child::Fork([&] {
                          ours.reset();
                          dup2(output.get(), STDOUT_FILENO);
                          dup2(output.get(), STDERR_FILENO);
                          body(ends.second);
                          return absl::OkStatus();
                        }));
  return std::make_unique<Worker>(std::move(child), *std::move(ours), std::move(output));
}

Worker::~Worker() {
  line_.reset();
  if (child_ != nullptr && absl::IsDeadlineExceeded(child_->Await(kTimeToEnd))) Kill();
  for (const std::string& line : Printed(false)) std::fprintf(stderr, "%s\n", line.c_str());
}

absl::StatusOr<std::string> Worker::Hear(Duration limit) {
  absl::StatusOr<std::string> text = line_->ReadText(limit);
  if (text.ok() || child_ == nullptr) return text;
  const absl::Status end =
      absl::IsDeadlineExceeded(text.status()) ? text.status() : child_->Await(kTimeToEnd);
  if (absl::IsDeadlineExceeded(end)) {
    Kill();
    return absl::DeadlineExceededError(
        absl::StrCat("it did not end within ", FormatDuration(limit)));
  }
  child_.reset();
  const std::vector<std::string> lines = Printed(false);
  return absl::AbortedError(
      absl::StrCat(end.ok() ? "a process ended early" : end.message(),
                   lines.empty() ? "" : absl::StrCat(", after printing \"", lines.back(), "\"")));
}

void Worker::Kill() {
  if (child_ == nullptr) return;
  kill(child_->process(), SIGKILL);
  // A process stuck in a driver cannot be killed, and ~ChildProcess would block on it.
  if (absl::IsDeadlineExceeded(child_->Await(kTimeToEnd))) std::ignore = child_.release();
  child_.reset();
}

std::vector<std::string> Worker::Printed(bool alerts) const {
  struct stat file{};
  fstat(output_.get(), &file);
  std::string all(static_cast<size_t>(file.st_size), '\0');
  if (pread(output_.get(), all.data(), all.size(), 0) < 0) return {};
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(all, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, "Weft: ") == alerts) lines.push_back(Printable(line));
  }
  return lines;
}

}  // namespace weft::doctor
