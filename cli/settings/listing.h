#pragma once

#include <string>

namespace weft::settings {

// The contents of SettingsReference and OfiVariablesReference, as JSON.
std::string SettingsAsJson();
std::string OfiVariablesAsJson();

}  // namespace weft::settings
