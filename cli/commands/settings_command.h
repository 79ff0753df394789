#pragma once

#include <iostream>

#include "cli/commands/command.h"
#include "cli/settings/listing.h"
#include "core/settings.h"

namespace weft::commands {

class SettingsCommand final : public Command {
 public:
  explicit SettingsCommand(CLI::App& parent)
      : Command(parent, "settings", "Print the reference of settings",
                "For the values in force here, see weft doctor.\n\n"
                "Examples:\n"
                "  weft settings | grep TIMEOUT\n"
                "  weft settings --ofi --json") {
    app().add_flag("--ofi", list_ofi_, "Print what becomes of each OFI_NCCL_ variable instead");
  }

  absl::Status Run() const override {
    if (json()) {
      std::cout << (list_ofi_ ? settings::OfiVariablesAsJson() : settings::SettingsAsJson());
    } else {
      std::cout << (list_ofi_ ? OfiVariablesReference() : SettingsReference());
    }
    return absl::OkStatus();
  }

 private:
  bool list_ofi_ = false;
};

}  // namespace weft::commands
