#include "cli/doctor/doctor.h"

#include <algorithm>

#include "cli/doctor/checkup.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/visit.h"
#include "cli/terminal/progress.h"
#include "core/status.h"

namespace weft::doctor {

absl::Status CheckTerms(const Terms& terms) {
  const auto within = [](const char* option, Duration time, Duration longest) {
    if (time > Duration::zero() && time <= longest) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(option, ": must be at most ", FormatDuration(longest)));
  };
  WEFT_RETURN_IF_ERROR(within("--time", terms.time, Terms::kLongestTime));
  WEFT_RETURN_IF_ERROR(within("--timeout", terms.timeout, Terms::kLongestTimeout));
  if (terms.least_percent <= 100) return absl::OkStatus();
  return absl::InvalidArgumentError("--slow-below: must be a percentage from 0 to 100");
}

absl::Status CheckOptions(const Options& options) {
  if (options.wait > std::chrono::hours(24)) {
    return absl::InvalidArgumentError("--wait: must be at most 24h");
  }
  return CheckTerms(options.terms);
}

Report Diagnose(const Options& options) {
  Report report;
  {
    terminal::Progress progress(1);
    progress.Step("examining this node");
    report.node = ExamineThisNode(options.terms.timeout);
  }
  report.findings = report.node.findings;
  if (!options.listen.empty() || !options.peer.empty()) {
    if (const absl::Status visited = Visit(options, report); !visited.ok()) {
      Finding& finding = report.findings.emplace_back(FindingFrom(
          Finding::Severity::kProblem,
          Annotate(report.peer ? "not every rail was tested" : "no rail was tested", visited)
              .message(),
          "run weft doctor with --listen on one host and --peer on the other, both with an address "
          "of the first, and open that port"));
      finding.place = Finding::Place::kBetween;
    }
  }
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  report.healthy = std::ranges::none_of(report.findings, [&](const Finding& finding) {
    return options.strict || finding.severity != Finding::Severity::kAdvice;
  });
  return report;
}

}  // namespace weft::doctor
