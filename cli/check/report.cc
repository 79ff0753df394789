#include "cli/check/report.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "cli/terminal/json.h"
#include "cli/terminal/table.h"

namespace weft::check {
namespace {

using terminal::Json;
using terminal::Style;

// Log lines shown per side in the text report. The JSON report has more.
constexpr size_t kLinesShown = 4;

const char* NameOf(Level level) { return level == Level::kAbi ? "abi" : "promise"; }

const char* NameOf(Verdict verdict) {
  if (verdict == Verdict::kPassed) return "passed";
  return verdict == Verdict::kSkipped ? "skipped" : "failed";
}

double Seconds(Duration time) {
  return static_cast<double>(std::chrono::round<std::chrono::milliseconds>(time).count()) / 1000;
}

// Returns the last lines of each side. With two sides, a line starts with "sender" or "receiver",
// so its first letter identifies the side.
std::vector<std::string> LastLines(const CaseResult& result) {
  const std::vector<std::string>& log = result.log;
  std::vector<std::string> lines;
  for (size_t i = 0; i < log.size(); ++i) {
    const size_t later = i + kLinesShown;
    const bool two = result.test_case->sides == Sides::kTwo;
    if (later >= log.size() || (two && log[later].front() != log[i].front())) {
      lines.push_back(log[i]);
    }
  }
  return lines;
}

std::string SectionOf(const Report& report, Level level, const terminal::Palette& palette) {
  const bool counts = level == Level::kAbi || report.strict;
  terminal::Table table({{}, {}, {.align = terminal::Table::Align::kRight}, {}});
  for (const CaseResult& result : report.results) {
    if (result.test_case->level() != level) continue;
    const bool passed = result.verdict == Verdict::kPassed;
    const bool skipped = result.verdict == Verdict::kSkipped;
    const Style failure_style = counts ? Style::kError : Style::kWarning;
    table.Add({{NameOf(result.verdict), passed    ? Style::kGood
                                        : skipped ? Style::kPlain
                                                  : failure_style},
               {std::string(result.test_case->name)},
               {skipped ? "" : absl::StrFormat("%.1f s", Seconds(result.time))},
               {passed ? std::string(result.test_case->demand) : result.reason}});
    if (passed || skipped) continue;
    for (const std::string& line : LastLines(result)) table.Add({{}, {}, {}, {"| " + line}});
  }
  if (table.empty()) return "";
  const char* heading = level == Level::kAbi ? "What NCCL relies on"
                        : counts ? "Weft's further promises"
                                 : "Weft's further promises, which another plugin need not keep";
  return absl::StrCat(
      "\n", palette.Colorize(Style::kHeading, heading), "\n", table.Text(palette, "  "),
      absl::StrFormat("  %d passed, %d failed, %d skipped\n", report.Count(level, Verdict::kPassed),
                      report.Count(level, Verdict::kFailed),
                      report.Count(level, Verdict::kSkipped)));
}

Json Describe(const Case& test_case) {
  return Json::Object({{"name", test_case.name},
                       {"level", NameOf(test_case.level())},
                       {"demand", test_case.demand}});
}

}  // namespace

size_t Report::Count(Level level, Verdict verdict) const {
  return static_cast<size_t>(std::ranges::count_if(results, [&](const CaseResult& result) {
    return result.test_case->level() == level && result.verdict == verdict;
  }));
}

size_t Report::CountFatalFailures() const {
  return Count(Level::kAbi, Verdict::kFailed) +
         (strict ? Count(Level::kPromise, Verdict::kFailed) : 0);
}

std::string AsText(const Report& report) {
  const auto palette = terminal::Palette::ForStdout();
  std::string title =
      report.name ? absl::StrCat(*report.name, " (", report.path, ")") : report.path;
  if (report.version)
    absl::StrAppend(&title, ", ABI v", *report.version, ", device ", report.device);
  return absl::StrCat(palette.Colorize(Style::kHeading, title), "\n",
                      SectionOf(report, Level::kAbi, palette),
                      SectionOf(report, Level::kPromise, palette));
}

std::string AsJson(const Report& report) {
  Json totals = Json::Object();
  for (const Level level : {Level::kAbi, Level::kPromise}) {
    Json counts = Json::Object();
    for (const Verdict verdict : {Verdict::kPassed, Verdict::kFailed, Verdict::kSkipped}) {
      counts.Set(NameOf(verdict), report.Count(level, verdict));
    }
    totals.Set(NameOf(level), counts);
  }
  Json cases = Json::Array();
  for (const CaseResult& result : report.results) {
    Json row = Describe(*result.test_case);
    row.Set("result", NameOf(result.verdict));
    row.Set("reason", result.verdict == Verdict::kPassed ? Json() : Json(result.reason));
    row.Set("seconds", Seconds(result.time));
    row.Set("log", result.verdict == Verdict::kFailed ? Json(result.log) : Json::Array());
    cases.Append(row);
  }
  return Json::Object({{"plugin", report.path},
                       {"name", report.name},
                       {"abi", report.version},
                       {"device", report.device},
                       {"strict", report.strict},
                       {"passed", report.CountFatalFailures() == 0},
                       {"totals", totals},
                       {"cases", cases}})
      .Text();
}

std::string ListAsText(const std::vector<const Case*>& cases) {
  terminal::Table table({{}, {}});
  for (const Case* listed : cases) {
    table.Add({{std::string(listed->name)}, {std::string(listed->demand)}});
  }
  return table.Text(terminal::Palette::ForStdout());
}

std::string ListAsJson(const std::vector<const Case*>& cases) {
  Json list = Json::Array();
  for (const Case* listed : cases) list.Append(Describe(*listed));
  return Json::Object({{"cases", list}}).Text();
}

}  // namespace weft::check
