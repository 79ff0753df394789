#include "runtime/init/gpu_affinity.h"

#include <algorithm>

namespace weft::init {

using fabric::RailGroup;

std::vector<const RailGroup*> GroupsForVisibleGpus(const NodeResources& resources) {
  std::vector<const RailGroup*> visible;
  std::vector<const RailGroup*> all;
  for (const RailGroup& group : resources.groups) {
    all.push_back(&group);
    if (std::ranges::find_first_of(group.gpus, resources.visible_gpus) != group.gpus.end())
      visible.push_back(&group);
  }
  return visible.empty() ? all : visible;
}

bool BelongsToOtherGpus(const RailGroup& group, const NodeResources& resources) {
  const auto lacks_driver = [](const fabric::PciNic* pci_nic) { return pci_nic->name.empty(); };
  if (!group.nics.empty() || std::ranges::any_of(group.missing, lacks_driver)) return false;
  size_t usable = 0;
  size_t slots = 0;
  for (const RailGroup& neighbour : resources.groups) {
    if (neighbour.gpus != group.gpus) continue;
    usable += neighbour.nics.size();
    slots += neighbour.nics.size() + neighbour.missing.size();
  }
  size_t visible = 0;
  for (const std::string& gpu : group.gpus)
    visible += std::ranges::count(resources.visible_gpus, gpu) != 0 ? 1 : 0;
  return visible != 0 && usable * group.gpus.size() >= slots * visible;
}

std::vector<std::string> GpusShortOfNics(const NodeResources& resources) {
  std::vector<size_t> counts;
  counts.reserve(resources.host.gpus.size());
  for (const std::string& gpu : resources.host.gpus)
    counts.push_back(CountNicsNear(gpu, resources.groups));
  std::ranges::sort(counts);
  std::vector<std::string> short_gpus = resources.visible_gpus;
  std::erase_if(short_gpus, [&](const std::string& gpu) {
    return CountNicsNear(gpu, resources.groups) >= counts[counts.size() / 2];
  });
  return short_gpus;
}

const fabric::Nic* FirstNicWithout(bool fabric::NicCaps::* cap, const RailGroup& group) {
  const auto lacking =
      std::ranges::find_if(group.nics, [cap](const fabric::Nic* nic) { return !(nic->caps.*cap); });
  return lacking == group.nics.end() ? nullptr : *lacking;
}

}  // namespace weft::init
