#include "cli/doctor/checkup.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "cli/doctor/census.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/journal.h"
#include "cli/doctor/locked_memory.h"
#include "cli/doctor/packing.h"
#include "cli/doctor/plugin_search.h"
#include "cli/doctor/sources.h"
#include "cli/doctor/worker.h"
#include "core/version.h"
#include "protocols/node.h"

namespace weft::doctor {
namespace {

using enum Finding::Severity;

constexpr std::string_view kFixForVariable = "correct or unset the variable";
constexpr std::string_view kFixForStart =
    "check the NICs' links and drivers, and FI_PROVIDER; `fi_info` and FI_LOG_LEVEL=warn show what "
    "libfabric makes of them";

// The part of the report that needs neither libfabric nor CUDA.
Checkup Outline() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return {.host = host.data(),
          .weft_version = kVersion,
          .libfabric = {.why_absent = "unknown"},
          .cuda = {.why_absent = "unknown"},
          .lockable_bytes = LockableBytes(),
          .settings = SettingsInUse()};
}

Software Describe(const absl::StatusOr<fabric::Library>& library) {
  if (!library.ok()) {
    return {.why_absent = FindingFrom(kProblem, library.status().message(), "").text};
  }
  return {library->path(),
          absl::StrCat(FI_MAJOR(library->version()), ".", FI_MINOR(library->version()))};
}

void NoteCuda(const fabric::Cuda& cuda, Checkup& checkup) {
  checkup.cuda = {cuda.DriverPath(), cuda.DriverVersion()};
  checkup.gpus = cuda.VisibleGpus().size();
}

void Require(const absl::Status& status, std::string_view fix, Checkup& checkup) {
  if (!status.ok()) checkup.findings.push_back(FindingFrom(kProblem, status.message(), fix));
}

// Repeats the checks that the plugin's init makes for a communicator once the runtime exists.
void NoteStarted(Node& node, Journal& journal, Checkup& checkup) {
  const startup::Outfit& outfit = node.outfit();
  Require(startup::CheckRequirements(outfit),
          "repair what the node lacks, or ask for less in WEFT_REQUIRE", checkup);
  Require(node.guidance().Give(journal.publisher(), journal.log()),
          "mount /proc, or set WEFT_SET_ENV=0 and export the variables yourself", checkup);
  const absl::StatusOr<link::LlProtocols> allowed = node.guidance().Judge();
  Require(allowed.status(), kFixForVariable, checkup);
  for (const startup::Shortfall& shortfall : outfit.shortfalls) {
    checkup.findings.push_back(
        {shortfall.may_be_meant ? kAdvice : kProblem, shortfall.text, shortfall.fix});
  }

  checkup.libfabric = Describe(outfit.library);
  if (outfit.cuda != nullptr) {
    NoteCuda(*outfit.cuda, checkup);
  } else {
    checkup.cuda = {.why_absent = std::string(outfit.no_gpu_direct.message())};
  }
  checkup.provider = outfit.inventory.profile().provider;
  checkup.protocol = static_cast<uint8_t>(node.protocol().dialect.protocol);
  checkup.max_receives = node.protocol().dialect.max_receives;
  checkup.ll_protocols = allowed.value_or(node.guidance().safe());
  checkup.gpu_direct = outfit.no_gpu_direct.ok();
  checkup.about_gpu_direct = node.DescribeGpuDirect();
  checkup.about_failover = node.DescribeFailover();
  TakeCensus(outfit, checkup);
  if (outfit.inventory.profile().hardware != fabric::Hardware::kNone) JudgeLockedMemory(checkup);
}

// Probes libfabric, CUDA and the NICs directly, since the failed init may not have reached them.
void NoteFailure(const absl::Status& failure, const Environment& environment, Checkup& checkup) {
  Log& log = Journal::OfThisProcess().log();
  absl::StatusOr<Settings> settings = ReadSettings(environment, log);
  const bool settings_are_good = settings.ok();
  if (!settings_are_good) {
    settings = ReadSettings(ReadProcessEnvironment("WEFT_LIBFABRIC"), log);
  }
  checkup.libfabric = Describe(fabric::Library::Open(settings->libfabric));
  Require(Annotate("Weft cannot start", failure),
          !settings_are_good               ? kFixForVariable
          : checkup.libfabric.path.empty() ? "name libfabric 1.17 or newer in WEFT_LIBFABRIC"
                                           : kFixForStart,
          checkup);
  if (settings->disable_gdr) {
    checkup.cuda = {.why_absent = "WEFT_DISABLE_GDR is on"};
  } else if (const auto cuda = fabric::Cuda::Open(); cuda.ok()) {
    NoteCuda(**cuda, checkup);
  } else {
    checkup.cuda = {.why_absent = std::string(cuda.status().message())};
  }
  const fabric::Host host = fabric::Host::Survey();
  TakeCensusWithoutANode(host, checkup);
  if (!host.adapters.empty()) JudgeLockedMemory(checkup);
}

void Advise(const std::vector<std::string>& warnings, Checkup& checkup) {
  for (const std::string& warning : warnings) {
    if (std::ranges::count(checkup.findings, warning, &Finding::text) != 0) continue;
    checkup.findings.push_back(FindingFrom(kAdvice, warning, ""));
  }
}

Checkup Examine() {
  Journal& journal = Journal::OfThisProcess();
  Checkup checkup = Outline();
  JudgePluginSearch(checkup);
  const Environment environment = EnvironmentForANode();
  if (auto node = Node::Create(environment, journal.publisher(), journal.log()); node.ok()) {
    NoteStarted(**node, journal, checkup);
  } else {
    NoteFailure(node.status(), environment, checkup);
  }
  Advise(journal.TakeWarnings(), checkup);
  checkup.settings = SettingsInUse();
  return checkup;
}

}  // namespace

Checkup ExamineThisNode(Duration limit) {
  const auto worker =
      Worker::Start([](driver::Line& line) { line.WriteText(Pack(Examine())).IgnoreError(); });
  const absl::StatusOr<Checkup> told =
      worker.ok() ? Unpack<Checkup>((*worker)->Hear(limit)) : worker.status();
  if (told.ok()) return *told;

  Checkup checkup = Outline();
  const bool hung = absl::IsDeadlineExceeded(told.status());
  checkup.findings.push_back(
      {kProblem,
       absl::StrCat("Weft's start ", hung ? "hangs: " : "fails: ", told.status().message()),
       absl::StrCat("look at dmesg; WEFT_DISABLE_GDR=1 tells CUDA's fault from libfabric's, and "
                    "FI_LOG_LEVEL=info shows how far that gets",
                    hung ? "; on a node that is merely slow, raise --timeout" : "")});
  if (worker.ok()) Advise((*worker)->Alerts(), checkup);
  return checkup;
}

}  // namespace weft::doctor
