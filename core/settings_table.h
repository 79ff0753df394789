#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings.h"

namespace weft {

struct SettingType {
  // Describes the allowed values, to follow "must be" in an error message.
  std::string allowed;
  // Parses `text` into the setting's field. Returns false if the text is not allowed.
  std::function<bool(std::string_view text, Settings&)> assign;
};

struct Setting {
  // Without the WEFT_ prefix.
  std::string_view name;
  SettingType type;
  // As a user would type it.
  std::string_view default_value;
  // Whether aws-ofi-nccl has it too, as OFI_NCCL_<name>.
  bool has_ofi_name;
  std::string_view description;
};

struct ExternalVariable {
  std::string_view variable;
  std::string Settings::* field;
  std::string_view description;
};

// Returns the variables that can set `setting`, in order of precedence.
std::vector<std::string> VariablesOf(const Setting& setting);

std::vector<Setting> SettingsTable();
std::vector<ExternalVariable> ExternalVariablesTable();

}  // namespace weft
