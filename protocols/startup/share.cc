#include "protocols/startup/share.h"

#include <algorithm>

namespace weft::startup {

using fabric::RailGroup;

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

const fabric::Nic* FirstWithout(bool fabric::Abilities::* ability, const RailGroup& group) {
  const auto lacking = std::ranges::find_if(
      group.nics, [ability](const fabric::Nic* nic) { return !(nic->abilities.*ability); });
  return lacking == group.nics.end() ? nullptr : *lacking;
}

}  // namespace weft::startup
