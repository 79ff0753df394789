#include "fabric/grouping.h"

#include <algorithm>
#include <map>
#include <utility>

#include "fabric/sysfs.h"

namespace weft::fabric {
namespace {

// A NIC's position in the PCI topology. `nic` is null if libfabric cannot use the NIC.
struct Place {
  std::string pci_path;
  const Nic* nic;
  const Adapter* adapter;
};

struct Switch {
  std::vector<std::string> gpus;
  std::vector<Place> places;
};

std::vector<Place> PlacesOf(std::span<const Nic> nics, const Host& host) {
  std::vector<Place> places;
  for (const Nic& nic : nics) places.push_back({nic.pci_path, &nic, host.AdapterAt(nic.pci_path)});
  const Hardware hardware = nics.front().profile.hardware;
  // InfiniBand cards often have uncabled ports, so an unused one does not count as missing.
  if (hardware != Hardware::kEfa && hardware != Hardware::kCxi) return places;
  if (std::ranges::count(nics, "", &Nic::pci_path) != 0) return places;
  for (const Adapter& adapter : host.adapters) {
    if (adapter.hardware != hardware) continue;
    if (std::ranges::count(nics, adapter.pci_path, &Nic::pci_path) != 0) continue;
    places.push_back({adapter.pci_path, nullptr, &adapter});
  }
  std::ranges::stable_sort(places, {},
                           [](const Place& place) { return PciAddressIn(place.pci_path); });
  return places;
}

std::vector<std::string> NearestGpus(const std::string& nic, const Host& host,
                                     GroupingRules rules) {
  const std::vector<std::string> own = PciLineageOf(nic);
  std::vector<std::string> nearest;
  // Devices that share only the root bus communicate through the host bridge.
  ptrdiff_t most_shared = rules.switches_are_hidden ? 1 : 2;
  for (const std::string& gpu : host.gpus) {
    const std::vector<std::string> other = PciLineageOf(gpu);
    const ptrdiff_t shared = std::ranges::mismatch(own, other).in1 - own.begin();
    if (shared < most_shared) continue;
    if (shared > std::exchange(most_shared, shared)) nearest.clear();
    nearest.push_back(gpu);
  }
  return nearest;
}

// Only the driver reports a NIC's function, so a NIC without one is assigned the rarest function.
std::vector<int> FunctionsOf(std::span<const Place> places) {
  const auto has_driver = [](const Place& place) {
    return place.adapter != nullptr && !place.adapter->name.empty();
  };
  std::map<int, int> counts = {{0, 0}};
  for (const Place& place : places) {
    if (has_driver(place)) ++counts[place.adapter->function];
  }
  std::vector<int> functions;
  for (const Place& place : places) {
    if (has_driver(place)) {
      functions.push_back(place.adapter->function);
    } else {
      auto& [function, count] =
          *std::ranges::min_element(counts, {}, [](auto& c) { return c.second; });
      functions.push_back(function);
      ++count;
    }
  }
  return functions;
}

// Two EFA functions share a card, and each performs best with the same function on other hosts. So
// a switch's NICs are ordered to alternate between the functions.
void AlternateFunctions(std::span<Place> places) {
  const std::vector<int> functions = FunctionsOf(places);
  std::map<int, int> seen;
  std::map<std::string, std::pair<int, int>> order;
  for (size_t i = 0; i < places.size(); ++i) {
    order.try_emplace(places[i].pci_path, seen[functions[i]]++, functions[i]);
  }
  std::ranges::stable_sort(places, {},
                           [&order](const Place& place) { return order[place.pci_path]; });
}

void ShareOut(Switch& hub, size_t most_rails, std::vector<RailGroup>& groups) {
  AlternateFunctions(hub.places);
  std::span<Place> rest = hub.places;
  const size_t gpus = std::max<size_t>(hub.gpus.size(), 1);
  const size_t per_gpu = (rest.size() + gpus * most_rails - 1) / (gpus * most_rails);
  for (size_t left = std::min(gpus * per_gpu, rest.size()); left != 0; --left) {
    const std::span<Place> share = rest.first((rest.size() + left - 1) / left);
    rest = rest.subspan(share.size());
    RailGroup& group = groups.emplace_back(RailGroup{.gpus = hub.gpus});
    for (const Place& place : share) {
      if (place.nic != nullptr) {
        group.nics.push_back(place.nic);
      } else {
        group.missing.push_back(place.adapter);
      }
    }
  }
}

}  // namespace

std::vector<RailGroup> GroupByGpu(std::span<const Nic> nics, const Host& host,
                                  GroupingRules rules) {
  std::vector<Switch> switches;
  for (Place& place : PlacesOf(nics, host)) {
    std::vector<std::string> gpus = NearestGpus(place.pci_path, host, rules);
    auto hub = gpus.empty() ? switches.end() : std::ranges::find(switches, gpus, &Switch::gpus);
    if (hub == switches.end()) hub = switches.insert(hub, {std::move(gpus)});
    hub->places.push_back(std::move(place));
  }
  std::vector<RailGroup> groups;
  for (Switch& hub : switches) ShareOut(hub, rules.most_rails, groups);
  return groups;
}

std::vector<RailGroup> GroupInRows(std::span<const Nic* const> nics, size_t rails) {
  std::vector<RailGroup> groups;
  for (const Nic* nic : nics) {
    if (groups.empty() || groups.back().nics.size() == rails) groups.emplace_back();
    groups.back().nics.push_back(nic);
  }
  return groups;
}

size_t NicsBeside(const std::string& gpu, std::span<const RailGroup> groups) {
  size_t count = 0;
  for (const RailGroup& group : groups) {
    if (std::ranges::count(group.gpus, gpu) != 0) count += group.nics.size();
  }
  return count;
}

}  // namespace weft::fabric
