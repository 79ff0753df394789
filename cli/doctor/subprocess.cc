#include "cli/doctor/subprocess.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/log.h"

namespace weft::doctor {
namespace {

constexpr Duration kExitTimeout = std::chrono::seconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<Subprocess>> Subprocess::Start(
    absl::FunctionRef<void(driver::BootstrapSocket&)> body) {
  FileDescriptor output(memfd_create("output", MFD_CLOEXEC));
  if (!output.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  WEFT_ASSIGN_OR_RETURN(auto ends, driver::BootstrapSocket::CreatePair(kExitTimeout));
  std::optional<driver::BootstrapSocket> ours = std::move(ends.first);
  WEFT_ASSIGN_OR_RETURN(driver::ChildProcess child, driver::ChildProcess::Fork([&] {
                          ours.reset();
                          dup2(output.get(), STDOUT_FILENO);
                          dup2(output.get(), STDERR_FILENO);
                          body(ends.second);
                          return absl::OkStatus();
                        }));
  return std::make_unique<Subprocess>(std::move(child), *std::move(ours), std::move(output));
}

Subprocess::~Subprocess() {
  socket_.reset();
  if (absl::IsDeadlineExceeded(child_.Await(kExitTimeout))) Kill();
  for (const std::string& line : OutputLines(false)) std::fprintf(stderr, "%s\n", line.c_str());
}

absl::StatusOr<std::string> Subprocess::Receive(Duration timeout) {
  absl::StatusOr<std::string> text = socket_->ReadText(timeout);
  if (text.ok()) return text;
  const absl::Status exit_status =
      absl::IsDeadlineExceeded(text.status()) ? text.status() : child_.Await(kExitTimeout);
  if (absl::IsDeadlineExceeded(exit_status)) {
    Kill();
    return absl::DeadlineExceededError(
        absl::StrCat("it did not end within ", FormatDuration(timeout)));
  }
  const std::vector<std::string> lines = OutputLines(false);
  return absl::AbortedError(
      absl::StrCat(exit_status.ok() ? "a process ended early" : exit_status.message(),
                   lines.empty() ? "" : absl::StrCat(", after printing \"", lines.back(), "\"")));
}

void Subprocess::Kill() { child_.Kill(kExitTimeout); }

std::vector<std::string> Subprocess::OutputLines(bool warnings) const {
  struct stat file{};
  fstat(output_.get(), &file);
  std::string all(static_cast<size_t>(file.st_size), '\0');
  if (pread(output_.get(), all.data(), all.size(), 0) < 0) return {};
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(all, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, "Weft: ") == warnings) lines.push_back(Printable(line));
  }
  return lines;
}

}  // namespace weft::doctor
