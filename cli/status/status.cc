#include "cli/status/status.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "absl/strings/str_join.h"
#include "cli/status/report.h"
#include "core/status.h"

namespace weft::status {
namespace {

using terminal::Json;

constexpr const char* kClearScreen = "\033[H\033[J";

double MinWaitSeconds(const Options& options) {
  return std::chrono::duration<double>(options.min_wait).count();
}

Layout LayoutOf(const Options& options) {
  return {
      .rails = options.rails, .peers = options.peers, .palette = terminal::Palette::ForStdout()};
}

std::optional<size_t> ScreenLines() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row == 0) return std::nullopt;
  return window.ws_row;
}

std::string RenderFrame(const Options& options, Rates& rates) {
  absl::StatusOr<Job> job = Job::Read(options.directory);
  Layout layout = LayoutOf(options);
  if (!job.ok()) {
    const std::string_view problem = job.status().message();
    return options.json ? Json::Object({{"error", problem}}).CompactText()
                        : layout.palette.Colorize(terminal::Style::kWarning, problem) + "\n";
  }
  const Report report(*std::move(job), MinWaitSeconds(options), options.ranks);
  if (options.json) return AsJson(report).CompactText();
  rates.Update(report.job);
  layout.rates = &rates;
  layout.lines = ScreenLines();
  return AsText(report, layout);
}

}  // namespace

absl::Status Show(const Options& options, std::ostream& out) {
  WEFT_ASSIGN_OR_RETURN(Job job, Job::Read(options.directory));
  const Report report(std::move(job), MinWaitSeconds(options), options.ranks);
  if (report.shown.empty()) {
    return absl::NotFoundError(absl::StrCat("no process in ", options.directory, " has rank ",
                                            absl::StrJoin(options.ranks, " or ")));
  }
  out << (options.json ? AsJson(report).Text() : AsText(report, LayoutOf(options)));
  return absl::OkStatus();
}

absl::Status Watch(const Options& options, std::ostream& out) {
  const bool redraws = !options.json && terminal::IsInteractive(STDOUT_FILENO);
  const char* const gap = redraws || options.json ? "" : "\n";
  Rates rates;
  while (out << absl::StrCat(redraws ? kClearScreen : "", RenderFrame(options, rates), gap)
             << std::flush) {
    std::this_thread::sleep_for(options.refresh);
  }
  return absl::DataLossError("cannot write the output");
}

}  // namespace weft::status
