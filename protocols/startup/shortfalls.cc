#include "protocols/startup/shortfalls.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "fabric/sysfs.h"

namespace weft::startup {
namespace {

using fabric::PciAddressIn;
using fabric::RailGroup;

std::string NameOf(const fabric::Adapter& adapter) {
  return absl::StrCat(adapter.name.empty() ? "one without a driver" : Printable(adapter.name),
                      " at ", PciAddressIn(adapter.pci_path));
}

// Those beside this process's GPUs, or all if none is.
std::vector<const RailGroup*> OwnGroups(const Outfit& outfit) {
  std::vector<const RailGroup*> own;
  std::vector<const RailGroup*> all;
  for (const RailGroup& group : outfit.groups) {
    all.push_back(&group);
    if (std::ranges::find_first_of(group.gpus, outfit.own_gpus) != group.gpus.end())
      own.push_back(&group);
  }
  return own.empty() ? all : own;
}

// A container with only some of a switch's GPUs is given only their share of its NICs.
bool BelongsToOtherGpus(const RailGroup& group, const Outfit& outfit) {
  const auto lacks_driver = [](const fabric::Adapter* adapter) { return adapter->name.empty(); };
  if (!group.nics.empty() || std::ranges::any_of(group.missing, lacks_driver)) return false;
  size_t usable = 0;
  size_t places = 0;
  for (const RailGroup& neighbour : outfit.groups) {
    if (neighbour.gpus != group.gpus) continue;
    usable += neighbour.nics.size();
    places += neighbour.nics.size() + neighbour.missing.size();
  }
  size_t own = 0;
  for (const std::string& gpu : group.gpus)
    own += std::ranges::count(outfit.own_gpus, gpu) != 0 ? 1 : 0;
  return own != 0 && usable * group.gpus.size() >= places * own;
}

// This process's GPUs that have fewer NICs beside them than at least half of the host's do.
std::vector<std::string> PoorGpus(const Outfit& outfit) {
  std::vector<size_t> counts;
  counts.reserve(outfit.host.gpus.size());
  for (const std::string& gpu : outfit.host.gpus) counts.push_back(NicsBeside(gpu, outfit.groups));
  std::ranges::sort(counts);
  std::vector<std::string> poor = outfit.own_gpus;
  std::erase_if(poor, [&](const std::string& gpu) {
    return NicsBeside(gpu, outfit.groups) >= counts[counts.size() / 2];
  });
  return poor;
}

size_t FewestRails(const Outfit& outfit) {
  const auto has_none = [&](const std::string& gpu) { return NicsBeside(gpu, outfit.groups) == 0; };
  if (std::ranges::any_of(PoorGpus(outfit), has_none)) return 0;
  size_t fewest = SIZE_MAX;
  for (const RailGroup* group : OwnGroups(outfit)) {
    if (!BelongsToOtherGpus(*group, outfit)) fewest = std::min(fewest, group->nics.size());
  }
  return fewest == SIZE_MAX ? 0 : fewest;
}

// Null if all of its NICs have the ability.
const fabric::Nic* FirstWithout(bool fabric::Abilities::* ability, const RailGroup& group) {
  const auto lacking = std::ranges::find_if(
      group.nics, [ability](const fabric::Nic* nic) { return !(nic->abilities.*ability); });
  return lacking == group.nics.end() ? nullptr : *lacking;
}

// Why some device offers no dma-buf or, if pointers would do, no GPU memory at all.
absl::Status Lack(const Outfit& outfit, const absl::Status& of_all, bool pointers_would_do) {
  if (!of_all.ok()) return of_all;
  for (const RailGroup* group : OwnGroups(outfit)) {
    if (pointers_would_do && FirstWithout(&fabric::Abilities::gpu_pointers, *group) == nullptr)
      continue;
    if (const fabric::Nic* nic = FirstWithout(&fabric::Abilities::dma_buf, *group)) {
      return absl::UnavailableError(absl::StrCat("its trial failed on ", nic->name));
    }
  }
  return absl::OkStatus();
}

// A NIC that reaches no GPU at all has had an alert of its own.
bool TakesNoOneKind(const RailGroup& group) {
  return std::ranges::all_of(group.nics, [](auto* nic) { return nic->abilities.reaches_gpus(); }) &&
         FirstWithout(&fabric::Abilities::gpu_pointers, group) != nullptr &&
         FirstWithout(&fabric::Abilities::dma_buf, group) != nullptr;
}

}  // namespace

absl::Status RefuseTcpBesideRdma(const fabric::Profile& chosen, const fabric::Host& host,
                                 const fabric::Library& library, const Settings& settings) {
  if (!chosen.over_ip || host.adapters.empty() ||
      fabric::IsNamed(fabric::FamilyOf(chosen.provider), settings.fi_provider)) {
    return absl::OkStatus();
  }
  const fabric::Adapter& adapter = host.adapters.front();
  const std::string_view family = fabric::FamilyOf(fabric::ProfileOf(adapter.hardware).provider);
  const std::string why =
      fabric::IsAllowed(family, settings.fi_provider)
          ? absl::StrCat(
                "check that libfabric was built with ", family,
                ", that the link is up, and that this container has the device (`fi_info -p ",
                family, "`)")
          : absl::StrCat("FI_PROVIDER=", Printable(settings.fi_provider), " rules out ", family);
  return absl::NotFoundError(absl::StrCat("this node has an RDMA NIC, ", NameOf(adapter), ", but ",
                                          library.description(), " offers only ", chosen.provider,
                                          ": ", why,
                                          "; or set FI_PROVIDER=tcp to use tcp all the same"));
}

std::vector<std::string> ShortfallsOf(const Outfit& outfit) {
  std::vector<std::string> shortfalls;
  if (outfit.inventory.profile().hardware == fabric::Hardware::kNone) return shortfalls;
  const bool has_gpus = outfit.cuda != nullptr || !outfit.host.gpus.empty();
  if (has_gpus && !outfit.no_gpu_direct.ok() && !absl::IsCancelled(outfit.no_gpu_direct)) {
    shortfalls.push_back(
        absl::StrCat("GPUDirect is off, so NCCL stages all data through host memory: ",
                     outfit.no_gpu_direct.message()));
  }
  std::vector<std::string> missing;
  for (const RailGroup* group : OwnGroups(outfit)) {
    if (TakesNoOneKind(*group)) {
      shortfalls.push_back(absl::StrCat("GPUDirect is off for the device of ",
                                        group->nics.front()->name,
                                        ": some of its NICs take only dma-bufs, and others none"));
    }
    if (BelongsToOtherGpus(*group, outfit)) continue;
    for (const fabric::Adapter* adapter : group->missing) missing.push_back(NameOf(*adapter));
  }
  if (!missing.empty()) {
    shortfalls.push_back(
        absl::StrCat("the node has NICs that are down or not available to this process: ",
                     absl::StrJoin(missing, ", ")));
  } else if (const std::vector<std::string> poor = PoorGpus(outfit); !poor.empty()) {
    const auto describe = [&](std::string* out, const std::string& gpu) {
      absl::StrAppend(out, PciAddressIn(gpu), " has ", NicsBeside(gpu, outfit.groups));
    };
    shortfalls.push_back(absl::StrCat(
        "a NIC seems to be missing, as some GPUs have fewer beside them than the others: ",
        absl::StrJoin(poor, ", ", describe)));
  }
  return shortfalls;
}

absl::Status CheckRequirements(const Outfit& outfit) {
  const Requirements& wanted = outfit.settings.require;
  const fabric::Inventory& inventory = outfit.inventory;
  const std::string_view provider = inventory.profile().provider;
  const bool rdma = inventory.protocol == ProtocolChoice::kRdma;
  const std::string_view protocol = rdma ? "rdma" : "sendrecv";
  const size_t rails = FewestRails(outfit);
  const absl::Status gdr = Lack(outfit, outfit.no_gpu_direct, true);
  const absl::Status dmabuf = Lack(outfit, outfit.no_dma_buf, false);

  std::vector<std::string> unmet;
  const auto lack = [&unmet](bool lacking, const auto&... words) {
    if (lacking) unmet.push_back(absl::StrCat(words...));
  };
  lack(!wanted.provider.empty() && wanted.provider != provider &&
           wanted.provider != fabric::FamilyOf(provider),
       "provider=", Printable(wanted.provider), ", but it is ", provider);
  lack(!wanted.protocol.empty() && wanted.protocol != protocol, "protocol=", wanted.protocol,
       ", but it is ", protocol);
  lack(rails < wanted.rails, "rails=", wanted.rails, ", but a device has only ", rails);
  lack(inventory.nics.size() < wanted.nics, "nics=", wanted.nics, ", but only ",
       inventory.nics.size(), " can be used");
  lack(wanted.gdr && !gdr.ok(), "gdr, but ", gdr.message());
  lack(wanted.dmabuf && !dmabuf.ok(), "dmabuf, but ", dmabuf.message());
  const bool has_second_way = rails > 1 || (outfit.settings.standby && inventory.nics.size() > 1);
  lack(wanted.failover && !(rdma && has_second_way), "failover, but ",
       rdma ? "a device has neither a second rail nor a standby" : "that needs WEFT_PROTOCOL=rdma");
  if (unmet.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("WEFT_REQUIRE asks for ", absl::StrJoin(unmet, "; and for ")));
}

}  // namespace weft::startup
