#include "nccl_api/properties.h"

#include <algorithm>
#include <climits>

#include "core/hash.h"

namespace weft::nccl {
namespace {

// The speed that NCCL assumes for a NIC that reports none.
constexpr uint64_t kAssumedMegabits = 10000;

int MegabitsOf(const Device& device) {
  uint64_t sum = 0;
  for (const fabric::Nic* nic : device.nics) {
    sum += nic->megabits_per_second == 0 ? kAssumedMegabits : nic->megabits_per_second;
  }
  return static_cast<int>(std::min<uint64_t>(sum, INT_MAX));
}

FusedDevices<12> MembersOf(const Device& device) {
  FusedDevices<12> fused{.count = static_cast<int>(device.members.size())};
  std::ranges::copy(device.members, fused.members.begin());
  return fused;
}

// NCCL puts devices with the same PCI path, or none, under one node of its topology. It cannot
// place a virtual device fused only from such devices, and its init then fails. With its first
// member's name, the virtual device replaces that member instead.
std::string NameForNccl(Node& node, const Device& device) {
  const auto beside_first = [&device](const fabric::Nic* nic) {
    return nic->pci_path == device.nics.front()->pci_path;
  };
  if (!std::ranges::all_of(device.nics, beside_first)) return device.label;
  return node.devices().At(device.members.front()).value_or(device).label;
}

// Over multi-node NVLink NCCL puts several hosts into one topology, where devices with one guid
// share their bandwidth.
uint64_t GuidOf(const Node& node, const Device& device) {
  const std::string identity = absl::StrCat(node.outfit().host.boot_id, "/", device.Name());
  return StableHash(std::as_bytes(std::span(identity)));
}

}  // namespace

Properties<12> Placeholder() {
  constexpr int16_t kUnknownId = -1;
  return {
      .name = "unusable",
      .pci_path = nullptr,
      .guid = 0,
      .memory_kinds = kHostMemory,
      // An MR belongs to one rank's worker.
      .registration_is_global = 0,
      .force_flush = 0,
      .megabits_per_second = kAssumedMegabits,
      .port = 1,
      .latency_microseconds = 0,
      // Weft has no limit but memory, and NCCL enforces none.
      .max_comms = 1 << 20,
      .max_receives = 1,
      .device_type = DeviceType::kHost,
      .device_version = 0,
      .fused = {.count = 1},
      .max_p2p_bytes = kLargestMessage,
      .max_collective_bytes = kLargestMessage,
      .max_multi_request_size = 1,
      .rail = kUnknownId,
      .plane = kUnknownId,
  };
}

Properties<12> Describe(Root& root, Node& node, const Device& device) {
  const fabric::Nic& first = *device.nics.front();
  Properties<12> properties = Placeholder();
  properties.name = root.Intern(NameForNccl(node, device));
  if (!first.pci_path.empty()) properties.pci_path = root.Intern(first.pci_path);
  properties.guid = GuidOf(node, device);
  if (device.Can(&fabric::Abilities::gpu_pointers)) properties.memory_kinds |= kCudaMemory;
  if (device.Can(&fabric::Abilities::dma_buf)) properties.memory_kinds |= kDmaBufMemory;
  properties.megabits_per_second = MegabitsOf(device);
  properties.port = first.port;
  properties.latency_microseconds = static_cast<float>(node.outfit().LatencyMicroseconds());
  properties.max_receives = node.protocol().dialect.max_receives;
  properties.fused = MembersOf(device);
  properties.max_p2p_bytes = properties.max_collective_bytes = LargestMessageOn(first);
  return properties;
}

absl::StatusOr<Properties<12>> DescribeOneSided(Root& root, const team::Offer& offer, int device) {
  WEFT_ASSIGN_OR_RETURN(const int index, offer.IndexOf(device));
  WEFT_ASSIGN_OR_RETURN(const Device found, offer.node()->devices().At(index));
  Properties<12> properties = Describe(root, *offer.node(), found);
  properties.device_type = DeviceType::kOneSidedProxy;
  // NCCL uses this only to size its queues, at 32 times the value. It must be a power of two.
  properties.max_receives = 8;
  if (!offer.shared()) {
    // NCCL merges devices by name, and would apply this one's GPUDirect support to the net device.
    properties.name = root.Intern(absl::StrCat(properties.name, ":one-sided"));
    properties.fused = {.count = 1, .members = {device}};
  }
  return properties;
}

}  // namespace weft::nccl
