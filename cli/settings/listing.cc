#include "cli/settings/listing.h"

#include "absl/strings/str_cat.h"
#include "cli/terminal/json.h"
#include "core/ignored_ofi_variables.h"
#include "core/settings_table.h"

namespace weft::settings {
namespace {

using terminal::Json;

Json OfiVariable(std::string_view name, bool honoured, std::string_view meaning) {
  return Json::Object(
      {{"name", absl::StrCat("OFI_NCCL_", name)}, {"honoured", honoured}, {"meaning", meaning}});
}

}  // namespace

std::string SettingsAsJson() {
  Json settings = Json::Array();
  for (const Setting& setting : SettingsTable()) {
    settings.Append(Json::Object({{"name", absl::StrCat("WEFT_", setting.name)},
                                  {"values", setting.type.allowed},
                                  {"default", setting.default_value},
                                  {"meaning", setting.description}}));
  }
  return Json::Object({{"settings", settings}}).Text();
}

std::string OfiVariablesAsJson() {
  Json variables = Json::Array();
  for (const Setting& setting : SettingsTable()) {
    if (setting.has_ofi_name)
      variables.Append(OfiVariable(setting.name, true, setting.description));
  }
  for (const IgnoredOfiVariable& ignored : IgnoredOfiVariables()) {
    variables.Append(OfiVariable(ignored.name, false, ignored.reason));
  }
  return Json::Object({{"variables", variables}}).Text();
}

}  // namespace weft::settings
