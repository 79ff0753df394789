// Checks the node's resources against WEFT_REQUIRE.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "protocols/startup/share.h"

namespace weft::startup {
namespace {

using fabric::RailGroup;

size_t FewestRails(const Outfit& outfit) {
  const auto has_none = [&](const std::string& gpu) { return NicsBeside(gpu, outfit.groups) == 0; };
  if (std::ranges::any_of(PoorGpus(outfit), has_none)) return 0;
  size_t fewest = SIZE_MAX;
  for (const RailGroup* group : OwnGroups(outfit)) {
    if (!BelongsToOtherGpus(*group, outfit)) fewest = std::min(fewest, group->nics.size());
  }
  return fewest == SIZE_MAX ? 0 : fewest;
}

// Fails if some device lacks dma-buf support. With `accept_pointers`, a device whose NICs all
// register GPU pointers passes too.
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

bool HasStandbys(const Outfit& outfit) {
  return outfit.settings.standby && std::ranges::all_of(OwnGroups(outfit), [&](auto* group) {
           return group->nics.size() != 1 ||
                  std::ranges::any_of(outfit.inventory.nics,
                                      [own = group->nics.front()](auto& nic) {
                                        return &nic != own && nic.CanStandBy(*own);
                                      });
         });
}

}  // namespace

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
  const bool has_second_way = rails > 1 || HasStandbys(outfit);
  lack(wanted.failover && !(rdma && has_second_way), "failover, but ",
       rdma ? "a device has neither a second rail nor a standby" : "that needs WEFT_PROTOCOL=rdma");
  if (unmet.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("WEFT_REQUIRE asks for ", absl::StrJoin(unmet, "; and for ")));
}

}  // namespace weft::startup
