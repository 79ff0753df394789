#include "cli/doctor/census.h"

#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <netinet/in.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "fabric/interfaces.h"
#include "fabric/sysfs.h"

namespace weft::doctor {
namespace {

using fabric::InterfaceAddress;

bool IsRoutable(const sockaddr& address) {
  return address.sa_family == AF_INET ||
         (address.sa_family == AF_INET6 &&
          !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr));
}

// Excludes the placeholder interfaces of tunnel drivers.
bool IsWired(const sockaddr& address) {
  if (address.sa_family != AF_PACKET) return false;
  const int type = reinterpret_cast<const sockaddr_ll&>(address).sll_hatype;
  return type == ARPHRD_ETHER || type == ARPHRD_INFINIBAND;
}

// Sorted by name. An interface without a routable address is marked as link-local.
std::vector<InterfaceAddress> IpInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, &freeifaddrs);
  std::map<std::string, bool> routable;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || !(IsRoutable(*address) || IsWired(*address))) continue;
    routable[entry->ifa_name] |= IsRoutable(*address);
  }
  std::vector<InterfaceAddress> interfaces;
  for (const auto& [name, has_address] : routable) {
    interfaces.push_back({.name = name, .link_local = !has_address});
    fabric::InspectInterface(interfaces.back());
  }
  return interfaces;
}

// Only the first reason for rejecting a NIC is kept.
void Reject(const std::string& name, const std::string& why, Checkup& checkup) {
  if (std::ranges::count(checkup.nics, name, &KeptNic::name) == 0 &&
      std::ranges::count(checkup.rejected, name, &RejectedNic::name) == 0) {
    checkup.rejected.push_back({name, why});
  }
}

void RejectAdapter(const fabric::Adapter& adapter, const std::string& why, Checkup& checkup) {
  if (adapter.name.empty()) {
    Reject(std::string(fabric::PciAddressIn(adapter.pci_path)), "has no driver", checkup);
    return;
  }
  // efa names the domain of device rdmap0 "rdmap0-rdm".
  const auto is_its_domain = [&](const RejectedNic& nic) {
    return nic.name.starts_with(adapter.name + "-");
  };
  if (std::ranges::none_of(checkup.rejected, is_its_domain)) Reject(adapter.name, why, checkup);
}

void ListKept(const startup::Outfit& outfit, Checkup& checkup) {
  uint32_t device = 0;
  for (const fabric::RailGroup& group : outfit.groups) {
    uint32_t rail = 0;
    for (const fabric::Nic* nic : group.nics) {
      checkup.nics.push_back({nic->name, device, rail++,
                              std::string(fabric::PciAddressIn(nic->pci_path)),
                              nic->megabits_per_second, nic->subnet.Member(), nic->subnet.Name(),
                              nic->abilities.reaches_gpus()});
    }
    if (rail != 0) ++device;
  }
}

bool IsWanted(InterfaceAddress interface, const Settings& settings) {
  interface.running = true;
  return fabric::ObjectionTo(interface, settings).empty();
}

// Reports interfaces that are down but have an address, and so are presumably meant to be used.
// Returns whether there were any.
bool JudgeLinksDown(const std::vector<InterfaceAddress>& interfaces, const Settings& settings,
                    Checkup& checkup) {
  const size_t before = checkup.findings.size();
  for (const InterfaceAddress& interface : interfaces) {
    if (interface.running || !fabric::IsOrdinary(interface) || !IsWanted(interface, settings)) {
      continue;
    }
    checkup.findings.push_back(
        {Finding::Severity::kProblem, absl::StrCat(interface.name, " has an address, but is down"),
         "check its cable, and bring it up; or name it in WEFT_EXCLUDE_TCP_IF"});
  }
  return checkup.findings.size() != before;
}

void JudgeLoopback(const std::vector<InterfaceAddress>& interfaces, const Settings& settings,
                   Checkup& checkup) {
  const auto used =
      std::ranges::find(interfaces, checkup.nics.front().name, &InterfaceAddress::name);
  if (used == interfaces.end() || !used->loopback || fabric::UserNamesInterfaces(settings)) return;
  const auto idle = std::ranges::find_if(interfaces, [&](const InterfaceAddress& other) {
    return !other.loopback && !other.bridge && IsWanted(other, settings);
  });
  constexpr std::string_view kText = "only loopback is usable, so no other host can be reached";
  // A container may have been given no network on purpose.
  checkup.findings.push_back(
      idle == interfaces.end()
          ? Finding{Finding::Severity::kAdvice, std::string(kText),
                    "for jobs on several hosts, give this one an interface with an address"}
          : Finding{Finding::Severity::kProblem,
                    absl::StrCat(kText, ": ", idle->name,
                                 idle->running ? " has no address" : " is down"),
                    "check its cable, bring it up, and give it an address"});
}

void JudgeSubnets(Checkup& checkup) {
  std::map<std::string, std::vector<std::string>> members;
  for (const KeptNic& nic : checkup.nics) members[nic.subnet].push_back(nic.name);
  for (const auto& [subnet, names] : members) {
    if (subnet.empty() || names.size() == 1) continue;
    checkup.findings.push_back(
        {Finding::Severity::kAdvice,
         absl::StrCat(absl::StrJoin(names, " and "), " share the subnet ", subnet,
                      ", so Linux may send all their traffic through one, and hide a dead other"),
         "give each its own subnet, or route by source address (ip rule)"});
  }
}

}  // namespace

void TakeCensus(const startup::Outfit& outfit, Checkup& checkup) {
  const fabric::Profile& profile = outfit.inventory.profile();
  const std::string unoffered = absl::StrCat("is not offered by the provider ", profile.provider);
  ListKept(outfit, checkup);
  for (const auto& [name, why] : outfit.inventory.rejected) Reject(name, why, checkup);
  for (const fabric::Adapter& adapter : outfit.host.adapters) {
    if (std::ranges::count(outfit.inventory.nics, adapter.pci_path, &fabric::Nic::pci_path) == 0) {
      RejectAdapter(adapter, unoffered, checkup);
    }
  }
  const std::vector<InterfaceAddress> interfaces = IpInterfaces();
  for (const InterfaceAddress& interface : interfaces) {
    const std::string objection =
        profile.over_ip ? fabric::ObjectionTo(interface, outfit.settings)
                        : absl::StrCat("is for tcp, and the provider is ", profile.provider);
    const std::string otherwise = interface.link_local ? "has no address" : unoffered;
    Reject(interface.name, objection.empty() ? otherwise : objection, checkup);
  }
  if (!profile.over_ip) return;
  if (!JudgeLinksDown(interfaces, outfit.settings, checkup)) {
    JudgeLoopback(interfaces, outfit.settings, checkup);
  }
  JudgeSubnets(checkup);
}

void TakeCensusWithoutANode(const fabric::Host& host, Checkup& checkup) {
  const std::string unused = "is unused, as Weft cannot start";
  for (const fabric::Adapter& adapter : host.adapters) RejectAdapter(adapter, unused, checkup);
  for (const InterfaceAddress& interface : IpInterfaces()) {
    Reject(interface.name, interface.running ? unused : "is down", checkup);
  }
}

}  // namespace weft::doctor
