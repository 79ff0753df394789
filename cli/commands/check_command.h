#pragma once

#include <iostream>

#include "cli/check/check.h"
#include "cli/commands/command.h"

namespace weft::commands {

class CheckCommand final : public Command {
 public:
  explicit CheckCommand(CLI::App& parent)
      : Command(parent, "check", "Check that an NCCL net plugin keeps the contract",
                "Cases named abi.* are what NCCL relies on. Those named promise.* are Weft's\n"
                "further promises, and count only for Weft or with --strict.\n"
                "Exits with 0 if every case that counts has passed or does not apply, else 1.\n\n"
                "Examples:\n"
                "  weft check\n"
                "  weft check ./libnccl-net-other.so --case abi\n"
                "  weft check --abi 8 --device 1 --case 'abi.group-*' --json") {
    app()
        .add_option("plugin", options_.plugin,
                    "A path, or a name as for NCCL_NET_PLUGIN. Default: Weft, on loopback unless "
                    "an interface is chosen")
        ->type_name("PLUGIN");
    app().add_flag("--list", list_, "List the cases, and run none");
    AddPatterns("--case", options_.include, "Run only these: abi, promise, names or patterns");
    AddPatterns("--skip", options_.exclude, "Leave these out");
    app()
        .add_option("--abi", options_.version, "The ABI version. Default: the plugin's newest")
        ->check(CLI::Range(6, 12));
    app()
        .add_option("--device", options_.device, "The plugin's device")
        ->check(CLI::Range(0, 127))
        ->capture_default_str();
    AddTime("--timeout", options_.timeout, "Fail a case that takes longer");
    app()
        .add_option("--jobs", options_.jobs, "Cases to run side by side")
        ->check(CLI::Range(1, 64))
        ->capture_default_str();
    app().add_flag("--strict", options_.strict, "Hold any plugin to Weft's promises");
    app().callback([this] {
      if (options_.plugin == "weft") options_.plugin = InstalledPlugin();
      options_.json = json();
    });
  }

  absl::Status Run() const override {
    return list_ ? check::List(options_, std::cout) : check::Run(options_, std::cout);
  }

 private:
  void AddPatterns(const char* option, std::vector<std::string>& patterns,
                   const char* description) {
    app()
        .add_option(option, patterns, description)
        ->type_name("CASE,...")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  check::Options options_{.plugin = InstalledPlugin()};
  bool list_ = false;
};

}  // namespace weft::commands
