#include "cli/doctor/plugin_search.h"

#include <dlfcn.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/environment.h"
#include "core/units.h"

namespace weft::doctor {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before any thread starts.
void TryToLoad(const std::string& file, NodeReport& report) {
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return;
  report.findings.push_back(
      {Finding::Severity::kProblem, absl::StrCat("NCCL cannot load the plugin: ", dlerror()),
       "set NCCL_NET_PLUGIN=weft, and put the plugin's folder on LD_LIBRARY_PATH"});
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

void CheckPluginSearch(NodeReport& report) {
  const Environment environment = ReadProcessEnvironment("NCCL_NET");
  const auto plugins = ParseList(ValueOf(environment, "NCCL_NET_PLUGIN"));
  if (plugins.empty() && absl::EqualsIgnoreCase(ValueOf(environment, "NCCL_NET"), "Weft")) {
    TryToLoad("libnccl-net.so", report);
  }
  for (const std::string& name : plugins) {
    if (!absl::StrContains(name, "weft")) continue;
    TryToLoad(absl::StrContains(name, ".so") ? name : absl::StrCat("libnccl-net-", name, ".so"),
              report);
  }
}

}  // namespace weft::doctor
