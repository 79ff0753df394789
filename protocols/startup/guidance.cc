#include "protocols/startup/guidance.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "core/status.h"
#include "protocols/startup/ll_safety.h"
#include "protocols/startup/nccl_environment.h"
#include "protocols/startup/topology_file.h"

namespace weft::startup {
namespace {

constexpr int kFirstNcclToShareCommsSafely = 22700;

// The topology file that NCCL would read without Weft. Empty if there is none.
std::string SitesTopologyFile(const Environment& environment) {
  constexpr const char* kUsual = "/var/run/nvidia-topologyd/virtualTopology.xml";
  const std::string_view named = ValueOf(environment, "NCCL_TOPO_FILE");
  if (!named.empty()) return Printable(named);
  return access(kUsual, R_OK) == 0 ? kUsual : "";
}

}  // namespace

Guidance::Guidance(const Outfit& outfit)
    : outfit_(outfit),
      safe_(SafeOn(outfit.inventory.nics)),
      topology_(TopologyFor(outfit.groups, outfit.host, outfit.platform.hides_pci_switches)) {}

absl::Status Guidance::Give(Publisher& publisher, Log& log, std::optional<int> nccl_version) const {
  const Environment users = Publisher::UsersEnvironment();
  std::vector<Default> defaults;
  if (!outfit_.settings.allow_unsafe_proto) {
    defaults = DefaultsKeepingTo(safe_, users);
  } else if (users.contains("NCCL_PROTO") && (AllowedBy(users) & ~safe_ & link::kLl128) != 0) {
    log.WarnOnce(
        "NCCL_PROTO makes NCCL use LL128 without checking the paths between its GPUs and NICs; "
        "with WEFT_ALLOW_UNSAFE_PROTO alone, NCCL uses it where those allow");
  }
  std::ranges::copy(outfit_.platform.nccl_defaults, std::back_inserter(defaults));
  if (outfit_.no_gpu_direct.ok() && outfit_.inventory.profile().meets_gpus_in_the_cpu) {
    defaults.push_back({"NCCL_NET_GDR_LEVEL", "PHB",
                        "NCCL would not use GPUDirect where a NIC and its GPU share no switch"});
  }
  if (outfit_.inventory.profile().hardware == fabric::Hardware::kCxi) {
    defaults.push_back({"NCCL_CROSS_NIC", "1", "on Slingshot any NIC reaches any other as well"});
  }
  // Only PXN shares a comm, and that needs GPUDirect and grouped receives.
  if (nccl_version && *nccl_version < kFirstNcclToShareCommsSafely && outfit_.no_gpu_direct.ok() &&
      outfit_.inventory.protocol == ProtocolChoice::kRdma && outfit_.settings.max_recvs > 1) {
    defaults.push_back({"NCCL_NET_SHARED_COMMS", "0",
                        "NCCL before 2.27 can give the two ends of a shared comm different "
                        "connections, and then hangs"});
  }
  if (!topology_.empty()) {
    if (const std::string file = SitesTopologyFile(users); file.empty()) {
      defaults.push_back(
          {"NCCL_TOPO_FILE", topology_, "it shows NCCL each device's place and full speed", true});
    } else {
      log.WarnOnce(absl::StrCat("NCCL reads its topology from ", file,
                                " and not from Weft, so it may take a device to be as slow as one "
                                "NIC, or far from its GPU"));
    }
  }
  return Offer(publisher, Publisher::Audience::kNccl, defaults, outfit_.settings);
}

absl::StatusOr<link::LlProtocols> Guidance::Judge() const {
  const NcclEnvironment seen = NcclEnvironment::Read(kLlVariables);
  absl::Status safety = CheckSafety(safe_, seen.variables);
  if (safety.ok() || outfit_.settings.allow_unsafe_proto) return AllowedBy(seen.variables);
  if (seen.plugin.empty()) return safety;
  return Annotate(absl::StrCat("NCCL takes its variables from the plugin ", Printable(seen.plugin)),
                  safety);
}

}  // namespace weft::startup
