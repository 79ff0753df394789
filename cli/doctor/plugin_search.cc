#include "cli/doctor/plugin_search.h"

#include <dlfcn.h>

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/units.h"

namespace weft::doctor {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before any thread starts.
std::string_view GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void TryToLoad(const std::string& file, NodeReport& report) {
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return;
  report.findings.push_back(
      {Finding::Severity::kProblem, absl::StrCat("NCCL cannot load the plugin: ", dlerror()),
       "set NCCL_NET_PLUGIN=weft, and put the plugin's folder on LD_LIBRARY_PATH"});
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

void CheckPluginSearch(NodeReport& report) {
  const auto plugins = ParseList(GetEnv("NCCL_NET_PLUGIN"));
  if (plugins.empty() && absl::EqualsIgnoreCase(GetEnv("NCCL_NET"), "Weft")) {
    TryToLoad("libnccl-net.so", report);
  }
  for (const std::string& name : plugins) {
    if (!absl::StrContains(name, "weft")) continue;
    TryToLoad(absl::StrContains(name, ".so") ? name : absl::StrCat("libnccl-net-", name, ".so"),
              report);
  }
}

}  // namespace weft::doctor
