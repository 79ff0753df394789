#pragma once

#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "cli/commands/command.h"
#include "cli/perf/perf.h"

namespace weft::commands {

class PerfCommand final : public Command {
 public:
  explicit PerfCommand(CLI::App& parent)
      : Command(parent, "perf", "Measure NCCL net plugins side by side, and one-sided access",
                Footer()) {
    app().add_option("--plugin", plugins_,
                     "[LABEL=]PATH[,NAME=VALUE]...: a plugin, and variables for it alone. Repeat "
                     "to compare; ratios are to the first. Default: Weft");
    app()
        .add_option("--workload", workloads_, "What to measure; repeat, or use commas")
        ->delimiter(',');
    app()
        .add_option("--rounds", options_.rounds, "Runs of each, of which the median counts")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    AddTime("--time", options_.length.time, "About how long each run measures");
    app()
        .add_option("--count", options_.length.operations,
                    "Measure this many operations (per comm) instead")
        ->check(CLI::Range(1, 1000000000));
    AddTime("--timeout", options_.timeout, "Give up on a run, or on the other side, after this");
    app()
        .add_option("--device", options_.devices, "The plugin's device; several, as 0,1, are fused")
        ->delimiter(',')
        ->check(CLI::Range(0, 127));
    auto* server = AddAddress("--listen", listen_, "Serve one client");
    AddAddress("--peer", peer_, "Measure against that server")->excludes(server);
    app().callback([this] { ParseLists(); });
  }

  absl::Status Run() const override {
    if (!listen_.empty()) return perf::Serve(options_, listen_);
    WEFT_ASSIGN_OR_RETURN(const perf::Report report, perf::Measure(options_, peer_));
    std::cout << (json() ? perf::AsJson(report) : perf::AsTable(report));
    return absl::OkStatus();
  }

 private:
  static std::string Footer() {
    return absl::StrCat(perf::WorkloadHelp(), "\nBy default:\n  ",
                        absl::StrJoin(perf::StandardWorkloads(), "\n  "),
                        "\n\nExamples:\n"
                        "  weft perf --workload latency:8,stream:1M:2\n"
                        "  weft perf --workload signal:8,put:1M:8,message:64:64\n"
                        "  weft perf --plugin ./other-plugin.so --plugin libnccl-net-weft.so\n"
                        "  weft perf --listen node1:7700     (on node1)\n"
                        "  weft perf --peer node1:7700       (on node2)");
  }

  void ParseLists() {
    for (const std::string& text : plugins_) {
      options_.candidates.push_back(ValueOrThrow("--plugin", perf::ParseCandidate(text)));
    }
    if (plugins_.empty()) options_.candidates.push_back({"weft", InstalledPlugin(), {}});
    for (const std::string& text : workloads_) {
      options_.workloads.push_back(ValueOrThrow("--workload", perf::ParseWorkload(text)));
    }
    if (!plugins_.empty() && std::ranges::all_of(options_.workloads, perf::IsOneSided)) {
      throw CLI::ValidationError("--plugin", "one-sided workloads take no plugin");
    }
  }

  perf::Options options_;
  std::vector<std::string> plugins_;
  std::vector<std::string> workloads_ = perf::StandardWorkloads();
  std::string listen_;
  std::string peer_;
};

}  // namespace weft::commands
