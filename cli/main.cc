// The weft command: turns arguments into options, and statuses into exit codes.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/demo/demo.h"
#include "cli/perf/perf.h"
#include "core/settings.h"
#include "core/units.h"

namespace weft {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

// PREFIX/lib for a command in PREFIX/bin; otherwise wherever the loader finds it.
std::string InstalledPlugin() {
  constexpr const char* kFile = "libnccl-net-weft.so";
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib" /
      kFile;
  return std::filesystem::exists(beside, error) ? beside.string() : kFile;
}

template <typename T>
T ValueOf(const char* option, absl::StatusOr<T> parsed) {
  if (!parsed.ok()) throw CLI::ValidationError(option, std::string(parsed.status().message()));
  return *std::move(parsed);
}

void AddTime(CLI::App& app, const char* option, Duration& target, const std::string& meaning) {
  const auto assign = [option, &target](const std::string& text) {
    const std::optional<Duration> time = ParseDuration(text);
    if (!time || *time < std::chrono::milliseconds(1)) {
      throw CLI::ValidationError(option, "must be a time of 1ms or more, such as 500ms or 2s");
    }
    target = *time;
  };
  app.add_option_function<std::string>(option, assign, meaning)
      ->type_name("TIME")
      ->default_str(FormatDuration(target));
}

struct DemoCommand {
  explicit DemoCommand(CLI::App& parent)
      : app(*parent.add_subcommand("demo", "Run a checked ring all-reduce among local processes")) {
    const auto set_size = [this](const std::string& text) {
      options.largest_size = ParseSize(text).value_or(0);
      if (options.largest_size < 8 || options.largest_size > uint64_t{1} << 30) {
        throw CLI::ValidationError("--max-size", "must be a size from 8 to 1G");
      }
    };
    app.add_option("--plugin", options.plugin, "The plugin to load")->type_name("PATH");
    app.add_option("--ranks", options.ranks, "Processes")
        ->check(CLI::Range(2, 64))
        ->capture_default_str();
    app.add_option_function<std::string>("--max-size", set_size, "The largest size")
        ->type_name("SIZE")
        ->default_str("64M");
  }

  absl::Status Run() const { return demo::Run(options, std::cout); }

  CLI::App& app;
  demo::Options options{.plugin = InstalledPlugin()};
};

struct PerfCommand {
  explicit PerfCommand(CLI::App& parent)
      : app(*parent.add_subcommand("perf",
                                   "Measure NCCL net plugins side by side, and one-sided access")) {
    app.add_option("--plugin", plugins,
                   "[LABEL=]PATH[,NAME=VALUE]...: a plugin, and variables for it alone. Repeat to "
                   "compare; ratios are to the first. Default: Weft");
    app.add_option("--workload", workloads, "What to measure; repeat, or use commas")
        ->delimiter(',');
    app.add_option("--rounds", options.rounds, "Runs of each, of which the median counts")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    AddTime(app, "--time", options.effort.time, "About how long each run measures");
    app.add_option("--count", options.effort.operations,
                   "Measure this many operations (per comm) instead")
        ->check(CLI::Range(1, 1000000000));
    AddTime(app, "--timeout", options.time_limit,
            "Give up on a run, or on the other side, after this");
    app.add_option("--device", options.devices, "The plugin's device; several, as 0,1, are fused")
        ->delimiter(',')
        ->check(CLI::Range(0, 127));
    auto* server = app.add_option("--listen", listen, "Serve one client")->type_name("HOST:PORT");
    app.add_option("--peer", peer, "Measure against that server")
        ->type_name("HOST:PORT")
        ->excludes(server);
    app.add_flag("--json", json, "Print JSON, with every sample");
    app.footer(absl::StrCat(perf::WorkloadHelp(), "\nBy default:\n  ",
                            absl::StrJoin(workloads, "\n  "),
                            "\n\nExamples:\n"
                            "  weft perf --workload latency:8,stream:1M:2\n"
                            "  weft perf --workload signal:8,put:1M:8,message:64:64\n"
                            "  weft perf --plugin ./other-plugin.so --plugin libnccl-net-weft.so\n"
                            "  weft perf --listen node1:7700     (on node1)\n"
                            "  weft perf --peer node1:7700       (on node2)"));
    app.callback([this] {
      for (const std::string& text : plugins) {
        options.contenders.push_back(ValueOf("--plugin", perf::ParseContender(text)));
      }
      if (plugins.empty()) options.contenders.push_back({"weft", InstalledPlugin(), {}});
      for (const std::string& text : workloads) {
        options.workloads.push_back(ValueOf("--workload", perf::ParseWorkload(text)));
      }
      if (!plugins.empty() && std::ranges::all_of(options.workloads, perf::IsOneSided)) {
        throw CLI::ValidationError("--plugin", "one-sided workloads take no plugin");
      }
    });
  }

  absl::Status Run() const {
    if (!listen.empty()) return perf::Serve(options, listen);
    WEFT_ASSIGN_OR_RETURN(const perf::Report report, perf::Measure(options, peer));
    std::cout << (json ? perf::AsJson(report) : perf::AsTable(report));
    return absl::OkStatus();
  }

  CLI::App& app;
  perf::Options options;
  std::vector<std::string> plugins;
  std::vector<std::string> workloads = perf::StandardWorkloads();
  std::string listen;
  std::string peer;
  bool json = false;
};

int Complain(std::string_view problem, int exit_code) {
  std::cerr << "weft: " << problem << "\n";
  return exit_code;
}

int Main(int argc, char** argv) {
  CLI::App app("Tools for Weft, a network plugin for NCCL over libfabric", "weft");
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  DemoCommand demo(app);
  PerfCommand perf(app);
  CLI::App& settings = *app.add_subcommand("settings", "Print the reference of settings");
  bool of_ofi = false;
  settings.add_flag("--ofi", of_ofi, "Print what becomes of each OFI_NCCL_ variable instead");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return Complain(error.what(), kBadUsage);
  }

  absl::Status status = absl::InvalidArgumentError("say demo, perf or settings; see --help");
  if (demo.app.parsed()) status = demo.Run();
  if (perf.app.parsed()) status = perf.Run();
  if (settings.parsed()) {
    std::cout << (of_ofi ? OfiVariablesReference() : SettingsReference());
    status = absl::OkStatus();
  }
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write the output"));
  if (status.ok()) return 0;
  return Complain(status.message(), absl::IsInvalidArgument(status) ? kBadUsage : kFailure);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  try {
    return weft::Main(argc, argv);
  } catch (const std::exception& error) {
    return weft::Complain(error.what(), weft::kFailure);
  }
}
