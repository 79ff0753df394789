#pragma once

#include <iostream>

#include "cli/commands/command.h"
#include "cli/demo/demo.h"

namespace weft::commands {

class DemoCommand final : public Command {
 public:
  explicit DemoCommand(CLI::App& parent)
      : Command(parent, "demo", "Run a checked ring all-reduce among local processes",
                "Examples:\n"
                "  weft demo\n"
                "  FI_PROVIDER=shm weft demo --ranks 8 --max-size 1M") {
    const auto set_size = [this](const std::string& text) {
      options_.max_size = ParseSize(text).value_or(0);
      if (options_.max_size < 8 || options_.max_size > uint64_t{1} << 30) {
        throw CLI::ValidationError("--max-size", "must be a size from 8 to 1G");
      }
    };
    app().add_option("--plugin", options_.plugin, "The plugin to load")->type_name("PATH");
    app()
        .add_option("--ranks", options_.ranks, "Processes")
        ->check(CLI::Range(2, 64))
        ->capture_default_str();
    app()
        .add_option_function<std::string>("--max-size", set_size, "The largest size")
        ->type_name("SIZE")
        ->default_str("64M");
    app().callback([this] { options_.json = json(); });
  }

  absl::Status Run() const override { return demo::Run(options_, std::cout); }

 private:
  demo::Options options_{.plugin = InstalledPlugin()};
};

}  // namespace weft::commands
