#include "cli/check/check.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "cli/check/report.h"
#include "cli/driver/rank.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/table.h"
#include "core/units.h"

namespace weft::check {
namespace {

bool Matches(const std::string& pattern, const Case& candidate) {
  const std::string name(candidate.name);
  return name.starts_with(pattern + ".") || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

absl::StatusOr<std::vector<const Case*>> SelectCases(const Options& options) {
  std::vector<std::string_view> names;
  for (const Case& known : AllCases()) names.push_back(known.name);
  for (const auto* patterns : {&options.include, &options.exclude}) {
    for (const std::string& pattern : *patterns) {
      const auto matches = [&](const Case& known) { return Matches(pattern, known); };
      if (std::ranges::any_of(AllCases(), matches)) continue;
      return absl::InvalidArgumentError(absl::StrCat("no case matches '", pattern,
                                                     "'; the nearest is ",
                                                     NearestWord(pattern, names), "; see --list"));
    }
  }
  std::vector<const Case*> cases;
  for (const Case& known : AllCases()) {
    const auto matches = [&](const std::string& pattern) { return Matches(pattern, known); };
    if ((options.include.empty() || std::ranges::any_of(options.include, matches)) &&
        std::ranges::none_of(options.exclude, matches)) {
      cases.push_back(&known);
    }
  }
  if (cases.empty()) return absl::InvalidArgumentError("--skip leaves no case to run");
  return cases;
}

// Returns the path or library name to pass to dlopen.
absl::StatusOr<std::string> ResolvePluginPath(const std::string& plugin) {
  std::error_code error;
  const bool is_file = std::filesystem::is_regular_file(plugin, error);
  if (plugin.empty() || absl::StrContains(plugin, '/')) {
    if (is_file) return plugin;
    return absl::InvalidArgumentError(absl::StrCat("there is no file '", plugin, "'"));
  }
  if (!absl::StrContains(plugin, ".so")) return absl::StrCat("libnccl-net-", plugin, ".so");
  return is_file ? "./" + plugin : plugin;
}

// One run of `weft check`. The load, init and connect cases run first and one at a time, since a
// failure in any of them skips the rest.
class CheckRun {
 public:
  CheckRun(const Options& options, const std::string& path, std::vector<const Case*> cases)
      : options_(options),
        target_{.path = path,
                .version = options.version.value_or(Plugin::kMaxVersion),
                .device = options.device},
        report_{.path = path, .device = options.device, .strict = options.strict},
        pending_(WithPrerequisites(std::move(cases))),
        progress_(pending_.size()) {}

  absl::StatusOr<Report> Run() {
    WEFT_RETURN_IF_ERROR(RunNext(1));
    WEFT_RETURN_IF_ERROR(ApplyLoadFacts(report_.results.back().facts));
    WEFT_RETURN_IF_ERROR(RunNext(1));
    WEFT_RETURN_IF_ERROR(ApplyInitFacts(report_.results.back().facts));
    if (!pending_.empty() && pending_.front()->name == kConnectCase) {
      WEFT_RETURN_IF_ERROR(RunNext(1));
    }
    WEFT_RETURN_IF_ERROR(RunNext(pending_.size()));
    return report_;
  }

 private:
  static std::vector<const Case*> WithPrerequisites(std::vector<const Case*> cases) {
    for (const std::string_view name : {kInitCase, kLoadCase}) {
      const Case* needed = &*std::ranges::find(AllCases(), name, &Case::name);
      std::erase(cases, needed);
      cases.insert(cases.begin(), needed);
    }
    return cases;
  }

  absl::Status RunNext(size_t count) {
    const auto next = std::span(pending_).first(count);
    if (skip_reason_.empty()) {
      WEFT_ASSIGN_OR_RETURN(
          const auto results,
          RunIsolated(next, target_, {options_.timeout, options_.jobs},
                      [this](const Case& started) { progress_.Step(started.name); }));
      std::ranges::copy(results, std::back_inserter(report_.results));
      if (const CaseResult& last = report_.results.back(); last.verdict == Verdict::kFailed) {
        skip_reason_ = absl::StrCat(last.test_case->name, " failed");
      }
    } else {
      for (const Case* skipped : next)
        report_.results.push_back({skipped, Verdict::kSkipped, skip_reason_});
    }
    pending_.erase(pending_.begin(), pending_.begin() + std::ssize(next));
    return absl::OkStatus();
  }

  absl::Status ApplyLoadFacts(const PluginFacts& facts) {
    if (facts.version != 0) report_.version = facts.version;
    if (facts.name.size != 0) report_.name = facts.name.view();
    if (facts.version != 0 && options_.version.value_or(facts.version) != facts.version) {
      return absl::InvalidArgumentError(absl::StrCat(target_.path, " has no ABI v", target_.version,
                                                     "; the next older is v", facts.version));
    }
    if (report_.name == "Weft") {
      report_.strict = true;
      driver::DefaultToLoopback();
    }
    return absl::OkStatus();
  }

  absl::Status ApplyInitFacts(const PluginFacts& facts) {
    if (!skip_reason_.empty()) return absl::OkStatus();
    if (options_.device >= facts.devices) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no device ", options_.device, "; the plugin has ", facts.devices));
    }
    if (!facts.delivers_to_host) skip_reason_ = "only a GPU kernel can unpack this device's data";
    return absl::OkStatus();
  }

  const Options& options_;
  const PluginUnderTest target_;
  Report report_;
  std::vector<const Case*> pending_;
  terminal::Progress progress_;
  // If not empty, the remaining cases are skipped for this reason.
  std::string skip_reason_;
};

}  // namespace

absl::Status List(const Options& options, std::ostream& out) {
  WEFT_ASSIGN_OR_RETURN(const auto cases, SelectCases(options));
  out << (options.json ? ListAsJson(cases) : ListAsText(cases));
  return absl::OkStatus();
}

absl::Status Run(const Options& options, std::ostream& out) {
  WEFT_ASSIGN_OR_RETURN(auto cases, SelectCases(options));
  WEFT_ASSIGN_OR_RETURN(const std::string path, ResolvePluginPath(options.plugin));
  // With these set, Weft would report another name, abort on the errors that cases provoke, or
  // write files into a job's metrics directory.
  for (const char* name :
       {"NCCL_NET", "WEFT_ABORT_ON_ERROR", "OFI_NCCL_ABORT_ON_ERROR", "WEFT_METRICS_DIR"}) {
    unsetenv(name);  // NOLINT(concurrency-mt-unsafe): there is one thread
  }
  WEFT_ASSIGN_OR_RETURN(const Report report, CheckRun(options, path, std::move(cases)).Run());
  out << (options.json ? AsJson(report) : AsText(report));
  const size_t failures = report.CountFatalFailures();
  if (failures == 0) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(terminal::Pluralize(failures, "case"), " failed"));
}

}  // namespace weft::check
