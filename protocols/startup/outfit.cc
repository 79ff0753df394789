#include "protocols/startup/outfit.h"

#include <algorithm>
#include <utility>

#include "core/status.h"
#include "fabric/advice.h"
#include "fabric/provider_defaults.h"
#include "fabric/sysfs.h"
#include "protocols/link/wire.h"
#include "protocols/startup/shortfalls.h"
#include "protocols/startup/trials.h"

namespace weft::startup {
namespace {

using fabric::RailGroup;

std::vector<std::string> OwnGpus(const Outfit& outfit) {
  std::vector<std::string> own = outfit.host.gpus;
  if (outfit.cuda == nullptr) return own;
  const std::vector<std::string> visible = outfit.cuda->VisibleGpus();
  std::erase_if(own, [&visible](const std::string& gpu) {
    return std::ranges::count(visible, fabric::PciAddressIn(gpu)) == 0;
  });
  return own;
}

std::vector<RailGroup> WithoutStrays(std::vector<RailGroup> groups, const Outfit& outfit) {
  const auto serves_a_gpu = [](const RailGroup& group) {
    return !group.gpus.empty() && !group.nics.empty();
  };
  if (outfit.settings.skip_nics_without_gpu.value_or(outfit.platform.has_stray_nics) &&
      std::ranges::any_of(groups, serves_a_gpu)) {
    std::erase_if(groups, [](const RailGroup& group) { return group.gpus.empty(); });
  }
  return groups;
}

std::vector<RailGroup> Capped(std::vector<RailGroup> groups, size_t most_rails) {
  for (RailGroup& group : groups) {
    if (most_rails == 0 || group.nics.size() < most_rails) continue;
    group.nics.resize(most_rails);
    group.missing.clear();
  }
  return groups;
}

// Returns the groups' NICs in the order of the NIC list.
std::vector<const fabric::Nic*> NicsIn(const std::vector<RailGroup>& groups) {
  std::vector<const fabric::Nic*> nics;
  for (const RailGroup& group : groups)
    nics.insert(nics.end(), group.nics.begin(), group.nics.end());
  std::ranges::sort(nics);
  return nics;
}

// Records as skipped the NICs that are in `before` but not in `after`.
void Reject(const std::vector<RailGroup>& before, const std::vector<RailGroup>& after,
            const std::string& why, fabric::Inventory& inventory) {
  const std::vector<const fabric::Nic*> kept = NicsIn(after);
  for (const fabric::Nic* nic : NicsIn(before)) {
    if (!std::ranges::binary_search(kept, nic)) inventory.rejected.push_back({nic->name, why});
  }
}

void FormGroups(Outfit& outfit, Log& log) {
  const std::vector<fabric::Nic>& nics = outfit.inventory.nics;
  const bool has_rails = outfit.inventory.protocol == ProtocolChoice::kRdma;
  const fabric::GroupingRules rules{has_rails ? link::kMostRails : 1,
                                    outfit.platform.hides_pci_switches};
  // Groups by all of the host's GPUs, visible or not, so that all its ranks have the same devices.
  const auto all = fabric::GroupByGpu(nics, outfit.host, rules);
  const auto by_gpu = WithoutStrays(all, outfit);
  Reject(all, by_gpu, "shares no PCI switch with a GPU", outfit.inventory);
  outfit.groups = Capped(by_gpu, outfit.settings.force_num_rails);
  // Only the groups by GPU reveal missing NICs, so check them before WEFT_RAILS regroups the NICs.
  for (Shortfall& shortfall : ShortfallsOf(outfit)) outfit.Note(std::move(shortfall), log);
  if (has_rails && outfit.settings.rails != 0) {
    outfit.groups = Capped(fabric::GroupInRows(NicsIn(by_gpu), outfit.settings.rails),
                           outfit.settings.force_num_rails);
  }
  Reject(by_gpu, outfit.groups,
         absl::StrCat("is beyond WEFT_FORCE_NUM_RAILS=", outfit.settings.force_num_rails),
         outfit.inventory);
}

// Warns of cxi problems that Weft's defaults cannot fix. Must run before those defaults are set.
void WarnOfCxiDefaults(const Settings& settings, const Environment& users, Log& log) {
  const std::string_view monitor = fabric::UsableMemoryMonitor();
  if (monitor == fabric::kNoMemoryMonitor && ValueOf(users, "FI_MR_CACHE_MONITOR").empty()) {
    log.AlertOnce(
        "cxi will map host memory anew for each transfer, as this process may use neither "
        "userfaultfd nor /dev/kdreg2");
  }
  if (!settings.set_env || !fabric::Library::IsLoaded(settings.libfabric)) return;
  const std::string advice =
      fabric::AdviceOnLateDefaults(fabric::CxiDefaults(monitor), ReadProcessEnvironment("FI_"));
  if (!advice.empty()) log.AlertOnce(advice);
}

absl::Status PrepareLibfabric(const fabric::Host& host, const Settings& settings,
                              const Environment& users, Publisher& publisher, Log& log) {
  if (const std::string advice = fabric::AdviceOnVariables(host, users); !advice.empty()) {
    log.AlertOnce(advice);
  }
  if (host.MayBeServedBy("cxi", settings.fi_provider)) WarnOfCxiDefaults(settings, users, log);
  return Offer(publisher, Publisher::Audience::kLibfabric,
               fabric::ProviderDefaults(host, settings, users), settings);
}

}  // namespace

absl::StatusOr<Outfit> Outfit::Assemble(const Environment& environment, Publisher& publisher,
                                        Log& log) {
  WEFT_ASSIGN_OR_RETURN(Settings settings, ReadSettings(environment, log));
  fabric::Host host = fabric::Host::Survey();
  if (!settings.force_product_name.empty()) host.product = settings.force_product_name;
  WEFT_RETURN_IF_ERROR(PrepareLibfabric(host, settings, environment, publisher, log));
  WEFT_ASSIGN_OR_RETURN(fabric::Library library, fabric::Library::Open(settings.libfabric));
  WEFT_ASSIGN_OR_RETURN(fabric::Inventory inventory, fabric::Discover(library, settings));
  WEFT_RETURN_IF_ERROR(RefuseTcpBesideRdma(inventory, host, library, settings));

  Outfit outfit{std::move(settings), std::move(library), std::move(host), std::move(inventory)};
  if (outfit.inventory.profile().hardware == fabric::Hardware::kEfa) {
    outfit.platform = PlatformOf(outfit.host.product);
  }
  WEFT_RETURN_IF_ERROR(TryNics(outfit, log));
  for (fabric::Nic& nic : outfit.inventory.nics) {
    nic.megabits_per_second =
        std::max(nic.megabits_per_second, outfit.platform.least_megabits_per_nic);
  }
  outfit.own_gpus = OwnGpus(outfit);
  FormGroups(outfit, log);
  return outfit;
}

double Outfit::LatencyMicroseconds() const {
  if (settings.net_latency != 0) return settings.net_latency;
  return platform.latency_microseconds != 0 ? platform.latency_microseconds
                                            : inventory.profile().latency_microseconds;
}

void Outfit::Note(Shortfall shortfall, Log& log) {
  log.AlertOnce(shortfall.text);
  shortfalls.push_back(std::move(shortfall));
}

absl::Status Offer(Publisher& publisher, Publisher::Audience audience,
                   std::span<const Default> defaults, const Settings& settings) {
  if (settings.set_env) return publisher.Publish(audience, defaults);
  publisher.Print(audience, defaults);
  return absl::OkStatus();
}

}  // namespace weft::startup
