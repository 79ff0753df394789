#include "protocols/startup/shortfalls.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "fabric/sysfs.h"
#include "protocols/startup/share.h"

namespace weft::startup {
namespace {

using fabric::PciAddressIn;
using fabric::RailGroup;

std::string NameOf(const fabric::Adapter& adapter) {
  return absl::StrCat(adapter.name.empty() ? "one without a driver" : Printable(adapter.name),
                      " at ", PciAddressIn(adapter.pci_path));
}

// True if neither GPU pointers nor dma-bufs work on all of the group's NICs. A NIC that supports
// neither has been reported already.
bool TakesNoOneKind(const RailGroup& group) {
  return std::ranges::all_of(group.nics, [](auto* nic) { return nic->abilities.reaches_gpus(); }) &&
         FirstWithout(&fabric::Abilities::gpu_pointers, group) != nullptr &&
         FirstWithout(&fabric::Abilities::dma_buf, group) != nullptr;
}

Shortfall LackOfGpuDirect(const Outfit& outfit) {
  const std::string text =
      absl::StrCat("GPUDirect is off, so NCCL stages all data through host memory: ",
                   outfit.no_gpu_direct.message());
  if (outfit.cuda == nullptr) {
    return {text, "check with nvidia-smi that this process has a CUDA driver and a GPU",
            absl::IsNotFound(outfit.no_gpu_direct)};
  }
  if (outfit.settings.checksum && outfit.inventory.protocol == ProtocolChoice::kRdma) {
    return {text, "unset WEFT_CHECKSUM once it has served its purpose", true};
  }
  return {text, kFixForGpuDirect};
}

std::string WhyNotServedBy(std::string_view family, const fabric::Inventory& inventory,
                           const Settings& settings) {
  if (!fabric::IsAllowed(family, settings.fi_provider)) {
    return absl::StrCat("FI_PROVIDER=", Printable(settings.fi_provider), " rules out ", family);
  }
  for (const auto& [name, why] : inventory.rejected) {
    if (name.starts_with(absl::StrCat("provider ", family))) return absl::StrCat(name, " ", why);
  }
  return absl::StrCat("check that libfabric was built with ", family,
                      ", that the link is up, and that this container has the device (`fi_info -p ",
                      family, "`)");
}

}  // namespace

absl::Status RefuseTcpBesideRdma(const fabric::Inventory& inventory, const fabric::Host& host,
                                 const fabric::Library& library, const Settings& settings) {
  const fabric::Profile& chosen = inventory.profile();
  if (!chosen.over_ip || host.adapters.empty() ||
      fabric::IsNamed(fabric::FamilyOf(chosen.provider), settings.fi_provider)) {
    return absl::OkStatus();
  }
  const fabric::Adapter& adapter = host.adapters.front();
  const std::string_view family = fabric::FamilyOf(fabric::ProfileOf(adapter.hardware).provider);
  return absl::NotFoundError(absl::StrCat("this node has an RDMA NIC, ", NameOf(adapter), ", but ",
                                          library.description(), " offers only ", chosen.provider,
                                          ": ", WhyNotServedBy(family, inventory, settings),
                                          "; or set FI_PROVIDER=tcp to use tcp all the same"));
}

std::vector<Shortfall> ShortfallsOf(const Outfit& outfit) {
  std::vector<Shortfall> shortfalls;
  if (outfit.inventory.profile().hardware == fabric::Hardware::kNone) return shortfalls;
  const bool has_gpus = outfit.cuda != nullptr || !outfit.host.gpus.empty();
  if (has_gpus && !outfit.no_gpu_direct.ok() && !absl::IsCancelled(outfit.no_gpu_direct)) {
    shortfalls.push_back(LackOfGpuDirect(outfit));
  }
  std::vector<std::string> missing;
  for (const RailGroup* group : OwnGroups(outfit)) {
    if (TakesNoOneKind(*group)) {
      shortfalls.push_back(
          {absl::StrCat("GPUDirect is off for the device of ", group->nics.front()->name,
                        ": some of its NICs take only dma-bufs, and others none"),
           "give its NICs the same driver and firmware"});
    }
    if (BelongsToOtherGpus(*group, outfit)) continue;
    for (const fabric::Adapter* adapter : group->missing) missing.push_back(NameOf(*adapter));
  }
  if (!missing.empty()) {
    shortfalls.push_back(
        {absl::StrCat("the node has NICs that are down or not available to this process: ",
                      absl::StrJoin(missing, ", ")),
         kFixForNic});
  } else if (const std::vector<std::string> poor = PoorGpus(outfit); !poor.empty()) {
    const auto describe = [&](std::string* out, const std::string& gpu) {
      absl::StrAppend(out, PciAddressIn(gpu), " has ", NicsBeside(gpu, outfit.groups));
    };
    shortfalls.push_back(
        {absl::StrCat(
             "a NIC seems to be missing, as some GPUs have fewer beside them than the others: ",
             absl::StrJoin(poor, ", ", describe)),
         "compare lspci and the NICs' links with those of a sound node"});
  }
  return shortfalls;
}

}  // namespace weft::startup
