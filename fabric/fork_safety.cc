#include "fabric/fork_safety.h"

#include "core/units.h"

namespace weft::fabric {

std::vector<Default> ForkSafetyDefaults(const Host& host, const Environment& environment) {
  std::vector<Default> defaults;
  const std::string_view fi_provider = ValueOf(environment, "FI_PROVIDER");
  const bool huge_pages = ParseBool(ValueOf(environment, "FI_EFA_USE_HUGE_PAGE")) == true;
  for (const Hardware hardware : {Hardware::kEfa, Hardware::kCxi, Hardware::kVerbs}) {
    // efa aborts if it is asked for both, even by way of verbs' variable.
    if (huge_pages && hardware != Hardware::kCxi) continue;
    const Profile& profile = ProfileOf(hardware);
    if (!host.MayBeServedBy(FamilyOf(profile.provider), fi_provider)) continue;
    if (host.copies_pinned_pages_at_fork && !profile.fork_safety.always) continue;
    for (const std::string_view variable : profile.fork_safety.variables) {
      if (variable.empty()) continue;
      defaults.push_back(
          {std::string(variable), "1", "data loaders fork while memory is registered"});
    }
  }
  return defaults;
}

}  // namespace weft::fabric
