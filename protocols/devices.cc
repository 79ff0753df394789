#include "protocols/devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/status.h"
#include "protocols/link/wire.h"

namespace weft {
namespace {

absl::Status CheckIndex(int index, size_t count) {
  if (index >= 0 && std::cmp_less(index, count)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no device ", index, "; the indices run from 0 to ", count - 1));
}

}  // namespace

ptrdiff_t PciNearness(const std::string& one, const std::string& other) {
  const std::string path = one + '/';
  return std::count(path.begin(), std::ranges::mismatch(path, other + '/').in1, '/');
}

const fabric::Nic* NearestOther(std::span<const fabric::Nic> nics, const fabric::Nic& own) {
  const auto nearness = [&own](const fabric::Nic* nic) {
    return nic == nullptr ? -1 : PciNearness(nic->pci_path, own.pci_path);
  };
  const fabric::Nic* nearest = nullptr;
  for (size_t step = 1; step < nics.size(); ++step) {
    const fabric::Nic* nic = &nics[(static_cast<size_t>(&own - nics.data()) + step) % nics.size()];
    if (nearness(nic) > nearness(nearest)) nearest = nic;
  }
  return nearest;
}

std::string Device::Name() const {
  return absl::StrJoin(nics, "+", [](std::string* out, auto* nic) { out->append(nic->name); });
}

bool Device::Can(bool fabric::Abilities::* ability) const {
  return std::ranges::all_of(nics, [ability](auto* nic) { return nic->abilities.*ability; });
}

Devices::Devices(std::span<const fabric::RailGroup> groups) {
  for (const fabric::RailGroup& group : groups) {
    if (group.nics.empty()) continue;
    Device& device = devices_.emplace_back(Device{group.nics, {static_cast<int>(own_++)}});
    device.label = device.Name();
  }
}

int Devices::Count() {
  Guard guard(mutex_);
  dormant_.clear();
  return static_cast<int>(devices_.size());
}

absl::StatusOr<Device> Devices::At(int index) {
  Guard guard(mutex_);
  if (index >= std::ssize(devices_)) {
    for (const auto& members : std::exchange(dormant_, {})) {
      WEFT_RETURN_IF_ERROR(Add(members).status());
    }
  }
  WEFT_RETURN_IF_ERROR(CheckIndex(index, devices_.size()));
  return devices_[static_cast<size_t>(index)];
}

absl::StatusOr<int> Devices::Fuse(std::span<const int> members) {
  Guard guard(mutex_);
  dormant_.clear();
  return Add(members);
}

std::vector<Device> Devices::Unfused() {
  Guard guard(mutex_);
  return {devices_.begin(), devices_.begin() + static_cast<ptrdiff_t>(own_)};
}

void Devices::Renumber(std::vector<Device> unfused) {
  Guard guard(mutex_);
  devices_ = std::move(unfused);
  own_ = devices_.size();
  for (size_t index = 0; index < own_; ++index) devices_[index].members = {static_cast<int>(index)};
}

Devices::Fusions Devices::fusions() {
  Guard guard(mutex_);
  Fusions all = dormant_;
  for (const Device& fused : std::span(devices_).subspan(own_)) all.push_back(fused.members);
  return all;
}

void Devices::MakeDormant(Fusions fusions) {
  Guard guard(mutex_);
  dormant_ = std::move(fusions);
}

absl::StatusOr<int> Devices::Add(std::span<const int> members) {
  if (members.empty()) return absl::InvalidArgumentError("there are no devices to fuse");
  Device fused;
  for (const int member : members) {
    WEFT_RETURN_IF_ERROR(Annotate("only unfused devices can be fused", CheckIndex(member, own_)));
    if (std::ranges::count(fused.members, member) != 0) continue;
    fused.members.push_back(member);
    const Device& device = devices_[static_cast<size_t>(member)];
    absl::StrAppend(&fused.label, fused.label.empty() ? "" : "+", device.label);
    // A device that has lost its NICs shares those of another.
    for (const fabric::Nic* nic : device.nics) {
      if (std::ranges::count(fused.nics, nic) == 0) fused.nics.push_back(nic);
    }
  }
  if (fused.nics.size() > link::kMostRails) {
    return absl::InvalidArgumentError(absl::StrCat(fused.Name(), " would have ", fused.nics.size(),
                                                   " rails, and the limit is ", link::kMostRails));
  }
  const auto first_fused = devices_.begin() + static_cast<ptrdiff_t>(own_);
  const auto index =
      std::ranges::find(first_fused, devices_.end(), fused.members, &Device::members) -
      devices_.begin();
  if (index == std::ssize(devices_)) devices_.push_back(std::move(fused));
  return static_cast<int>(index);
}

}  // namespace weft
