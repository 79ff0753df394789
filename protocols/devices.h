#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/lock.h"
#include "fabric/grouping.h"

namespace weft {

// What NCCL connects over: one NIC, or several as rails.
struct Device {
  // "eth0+eth1".
  std::string Name() const;
  // Whether every rail has that ability.
  bool Can(bool fabric::Abilities::* ability) const;

  // Borrowed from the inventory.
  std::vector<const fabric::Nic*> nics;
  // The devices that NCCL fused into this one; otherwise only its own index.
  std::vector<int> members;
  // What NCCL knows it by: its name when the process first saw it, whichever NICs it has now.
  std::string label;
};

// How much of their way from the root two PCI paths share.
ptrdiff_t PciNearness(const std::string& one, const std::string& other);

// Of the other NICs, the one that shares most of its place on the PCI bus; among equals, the next.
// Null if there is none.
const fabric::Nic* NearestOther(std::span<const fabric::Nic> nics, const fabric::Nic& own);

// A node's devices by index: its own, and after them those that NCCL has fused. Thread-safe.
class Devices : Pinned {
 public:
  // The members of each fused device.
  using Fusions = std::vector<std::vector<int>>;

  // Each group that has a NIC is one.
  explicit Devices(std::span<const fabric::RailGroup> groups);

  int Count();
  absl::StatusOr<Device> At(int index);
  // Gives the index of the fused device with just these members, which is new unless there is one.
  // That holds for a single member too: once their number has grown, NCCL 2.24 to 2.26 use only
  // fused devices.
  absl::StatusOr<int> Fuse(std::span<const int> members);

  std::vector<Device> Unfused();
  // Replaces all devices, before any has been used.
  void Renumber(std::vector<Device> unfused);

  // From ABI v11 on, after a fresh init NCCL either counts the devices and fuses them anew, or, if
  // it had kept the plugin loaded, goes on with its old indices. So old fusions lie dormant until
  // its first call shows which: Count forgets them, and the use of one wakes all.
  Fusions fusions();
  void MakeDormant(Fusions fusions);

 private:
  absl::StatusOr<int> Add(std::span<const int> members) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  size_t own_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Device> devices_ ABSL_GUARDED_BY(mutex_);
  Fusions dormant_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
