#include "nccl_api/setup_calls.h"

#include <algorithm>
#include <climits>
#include <initializer_list>

#include "core/hash.h"
#include "nccl_api/boundary.h"
#include "nccl_api/root.h"

namespace weft::nccl {
namespace {

static_assert(kHandleSize == link::kHandleSize);

// Weft has no limit but memory, and NCCL enforces none.
constexpr int kMaxComms = 1 << 20;
constexpr int16_t kUnknownId = -1;

absl::Status NotNull(std::initializer_list<const void*> arguments) {
  if (std::ranges::count(arguments, nullptr) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError("a pointer argument is null");
}

// NCCL may have left anything there, and acts on it even after an error.
void Clear(void** output) {
  if (output != nullptr) *output = nullptr;
}

absl::StatusOr<Owner> OwnerOf(Root& root, std::optional<void*> context) {
  if (!context) return Root::CallingThread();
  return root.OwnerOf(static_cast<Context*>(*context));
}

std::span<std::byte, kHandleSize> HandleAt(void* handle) {
  return std::span<std::byte, kHandleSize>(static_cast<std::byte*>(handle), kHandleSize);
}

int MegabitsOf(const Device& device) {
  // What NCCL assumes of a NIC that does not say.
  constexpr uint64_t kAssumed = 10000;
  uint64_t sum = 0;
  for (const fabric::Nic* nic : device.nics) {
    sum += nic->megabits_per_second == 0 ? kAssumed : nic->megabits_per_second;
  }
  return static_cast<int>(std::min<uint64_t>(sum, INT_MAX));
}

FusedDevices<12> MembersOf(const Device& device) {
  FusedDevices<12> fused{.count = static_cast<int>(device.members.size())};
  std::ranges::copy(device.members, fused.members.begin());
  return fused;
}

// NCCL puts devices that have one PCI path, or none, under one node of its topology. It cannot
// place a new device that is fused from only those, and its init then fails; but under a member's
// name the new device takes that member's place.
std::string NameForNccl(Node& node, const Device& device) {
  const auto beside_first = [&device](const fabric::Nic* nic) {
    return nic->pci_path == device.nics.front()->pci_path;
  };
  if (!std::ranges::all_of(device.nics, beside_first)) return device.Name();
  return node.devices().At(device.members.front()).value_or(device).Name();
}

Properties<12> Describe(Root& root, Node& node, const Device& device) {
  const std::string name = device.Name();
  const fabric::Nic& first = *device.nics.front();
  return {
      .name = root.Intern(NameForNccl(node, device)),
      .pci_path = first.pci_path.empty() ? nullptr : root.Intern(first.pci_path),
      .guid = StableHash(std::as_bytes(std::span(name))),
      .memory_kinds = kHostMemory,
      // A registration belongs to one rank's endpoint.
      .registration_is_global = 0,
      .force_flush = 0,
      .megabits_per_second = MegabitsOf(device),
      .port = 1,
      .latency_microseconds = static_cast<float>(node.settings().net_latency),
      .max_comms = kMaxComms,
      .max_receives = node.protocol().dialect.max_receives,
      .device_type = DeviceType::kHost,
      .device_version = 0,
      .fused = MembersOf(device),
      .max_p2p_bytes = LargestMessageOn(first),
      .max_collective_bytes = LargestMessageOn(first),
      .max_multi_request_size = 1,
      .rail = kUnknownId,
      .plane = kUnknownId,
  };
}

}  // namespace

Result Init(std::optional<void**> context, Logger logger) {
  return Perform("init", [&]() -> absl::Status {
    if (!context) return Root::Get().OpenForThreads(logger);
    Clear(*context);
    WEFT_RETURN_IF_ERROR(NotNull({*context}));
    WEFT_ASSIGN_OR_RETURN(**context, Root::Get().OpenContext(logger));
    return absl::OkStatus();
  });
}

Result Finalize(void* context) {
  if (context == nullptr) return Result::kSuccess;
  return Perform("finalize",
                 [&] { return Root::Get().CloseContext(static_cast<Context*>(context)); });
}

Result CountDevices(int* count) {
  return Perform("devices", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({count}));
    *count = 0;
    WEFT_ASSIGN_OR_RETURN(const auto node, Root::Get().node());
    *count = node->devices().Count();
    return absl::OkStatus();
  });
}

Result GetProperties(int device, Properties<12>* properties) {
  return Perform("getProperties", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({properties}));
    Root& root = Root::Get();
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    WEFT_ASSIGN_OR_RETURN(const Device found, node->devices().At(device));
    *properties = Describe(root, *node, found);
    return absl::OkStatus();
  });
}

Result Fuse(int* device, int count, std::span<const int> members) {
  bool declined = false;
  const Result result = Perform("makeVDevice", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({device, members.data()}));
    if (count < 1 || count > std::ssize(members)) {
      return absl::InvalidArgumentError(
          absl::StrCat("from 1 to ", members.size(), " devices can be fused, not ", count));
    }
    Root& root = Root::Get();
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    // NCCL asks of its own accord, and takes no for an answer.
    declined = count > 1 && node->protocol().most_rails == 1;
    if (declined) {
      root.log().Info("devices are not fused, as sendrecv uses one rail");
      return absl::OkStatus();
    }
    WEFT_ASSIGN_OR_RETURN(*device, node->devices().Fuse(members.first(static_cast<size_t>(count))));
    return absl::OkStatus();
  });
  return declined ? Result::kInvalidUsage : result;
}

Result Listen(std::optional<void*> context, int device, void* handle, void** listener) {
  Clear(listener);
  return Perform("listen", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({handle, listener}));
    Root& root = Root::Get();
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    WEFT_ASSIGN_OR_RETURN(const Owner owner, OwnerOf(root, context));
    WEFT_ASSIGN_OR_RETURN(*listener, node->Listen(owner, device, HandleAt(handle)));
    return absl::OkStatus();
  });
}

Result Connect(std::optional<void*> context, int device, void* handle, void** comm) {
  Clear(comm);
  return Perform("connect", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({handle, comm}));
    Root& root = Root::Get();
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    WEFT_ASSIGN_OR_RETURN(const Owner owner, OwnerOf(root, context));
    WEFT_ASSIGN_OR_RETURN(*comm, node->Connect(owner, device, HandleAt(handle)));
    return absl::OkStatus();
  });
}

Result Accept(void* listener, void** comm) {
  Clear(comm);
  return Perform("accept", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({listener, comm}));
    auto& listening = *static_cast<Listener*>(listener);
    WEFT_ASSIGN_OR_RETURN(*comm, listening.station.Accept(listening));
    return absl::OkStatus();
  });
}

// After a failed set-up, NCCL closes and deregisters what it never got. A forked child may do the
// same to its parent's objects. Both succeed and do nothing.

Result CloseListener(void* listener) {
  auto* listening = static_cast<Listener*>(listener);
  if (listening == nullptr || listening->station.inherited()) return Result::kSuccess;
  return Perform("closeListen", [&] {
    listening->station.Close(*listening);
    return absl::OkStatus();
  });
}

Result CloseComm(void* comm) {
  auto* closing = static_cast<Comm*>(comm);
  if (closing == nullptr || closing->station().inherited()) return Result::kSuccess;
  return Perform("close", [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const auto node, Root::Get().node());
    node->Close(*closing);
    return absl::OkStatus();
  });
}

Result DeregisterMemory(void* comm, void* memory) {
  auto* owner = static_cast<Comm*>(comm);
  if (memory == nullptr || owner == nullptr || owner->station().inherited())
    return Result::kSuccess;
  return Perform("deregMr", [&] {
    return owner->station().Deregister(*owner, static_cast<Registration*>(memory));
  });
}

Result RegisterMemory(void* comm, void* data, size_t size, int kind, void** memory) {
  Clear(memory);
  return Perform("regMr", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({comm, memory}));
    if (kind != kHostMemory) {
      return absl::InvalidArgumentError(
          absl::StrCat("only host memory can be registered, not memory of type ", kind));
    }
    if (size > PTRDIFF_MAX || (data == nullptr && size != 0) ||
        size > UINTPTR_MAX - reinterpret_cast<uintptr_t>(data)) {
      return absl::InvalidArgumentError("the range has a null address or an impossible size");
    }
    const auto& end = *static_cast<Comm*>(comm);
    WEFT_ASSIGN_OR_RETURN(*memory,
                          end.station().Register(end, {static_cast<std::byte*>(data), size}));
    return absl::OkStatus();
  });
}

}  // namespace weft::nccl
