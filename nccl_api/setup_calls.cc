#include "nccl_api/setup_calls.h"

#include <algorithm>

#include "nccl_api/arguments.h"
#include "nccl_api/boundary.h"
#include "nccl_api/properties.h"
#include "nccl_api/root.h"

namespace weft::nccl {
namespace {

static_assert(kHandleSize == link::kHandleSize);

absl::StatusOr<Caller> CallerWith(std::optional<void*> context) {
  return Root::Get().CallerWith(context ? std::optional(static_cast<Context*>(*context))
                                        : std::nullopt);
}

std::span<std::byte, kHandleSize> HandleAt(void* handle) {
  return std::span<std::byte, kHandleSize>(static_cast<std::byte*>(handle), kHandleSize);
}

int TrafficClassIn(const Config* config) {
  return config != nullptr ? std::max(config->traffic_class, -1) : -1;
}

}  // namespace

Result Init(std::optional<void**> context, uint64_t communicator, const Config* config,
            Logger logger) {
  return Perform("init", [&]() -> absl::Status {
    if (!context) return Root::Get().OpenForThreads(logger);
    Clear(*context);
    WEFT_RETURN_IF_ERROR(NotNull({*context}));
    WEFT_ASSIGN_OR_RETURN(**context,
                          Root::Get().OpenContext(logger, communicator, TrafficClassIn(config)));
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
    *count = Root::Get().pretending() ? 1 : 0;
    if (*count != 0) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const auto node, Root::Get().node());
    *count = node->devices().Count();
    return absl::OkStatus();
  });
}

Result GetProperties(int device, Properties<12>* properties) {
  return Perform("getProperties", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({properties}));
    Root& root = Root::Get();
    if (device == 0 && root.pretending()) {
      *properties = Placeholder();
      return absl::OkStatus();
    }
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    WEFT_ASSIGN_OR_RETURN(const Device found, node->devices().At(device));
    *properties = Describe(root, *node, found);
    return absl::OkStatus();
  });
}

Result Fuse(int version, int* device, int count, std::span<const int> members) {
  bool declined = false;
  const Result result = Perform("makeVDevice", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({device, members.data()}));
    if (count < 1 || count > std::ssize(members)) {
      return absl::InvalidArgumentError(
          absl::StrCat("from 1 to ", members.size(), " devices can be fused, not ", count));
    }
    Root& root = Root::Get();
    // Some NCCL releases ask for a virtual device even for a single device.
    if (root.pretending() && count == 1 && members.front() == 0) {
      *device = 0;
      return absl::OkStatus();
    }
    WEFT_ASSIGN_OR_RETURN(const auto node, root.node());
    const absl::StatusOr<int> fused =
        root.fuser().Fuse(version, *node, members.first(static_cast<size_t>(count)));
    if (fused.ok()) *device = *fused;
    // NCCL tries fusion by default and accepts a refusal, so that is not logged as a failure.
    declined = absl::IsCancelled(fused.status());
    return declined ? absl::OkStatus() : fused.status();
  });
  return declined ? Result::kInvalidUsage : result;
}

Result Listen(std::optional<void*> context, int device, void* handle, void** listener) {
  Clear(listener);
  return Perform("listen", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({handle, listener}));
    WEFT_ASSIGN_OR_RETURN(const Caller caller, CallerWith(context));
    WEFT_ASSIGN_OR_RETURN(
        *listener, caller.node->Listen(caller.owner, caller.customs, device, HandleAt(handle)));
    return absl::OkStatus();
  });
}

Result Connect(std::optional<void*> context, const Config* config, int device, void* handle,
               void** comm) {
  Clear(comm);
  return Perform("connect", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({handle, comm}));
    WEFT_ASSIGN_OR_RETURN(Caller caller, CallerWith(context));
    if (config != nullptr) caller.customs.traffic_class = TrafficClassIn(config);
    WEFT_ASSIGN_OR_RETURN(
        *comm, caller.node->Connect(caller.owner, caller.customs, device, HandleAt(handle)));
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

// After a failed setup, NCCL closes and deregisters null handles. A forked child may do the same to
// its parent's objects. In both cases these calls succeed and do nothing.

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
    WEFT_RETURN_IF_ERROR(CheckKind(kind));
    WEFT_ASSIGN_OR_RETURN(const auto bytes, RangeAt(data, size));
    auto& end = *static_cast<Comm*>(comm);
    WEFT_ASSIGN_OR_RETURN(*memory, kind == kHostMemory
                                       ? end.station().Register(end, bytes)
                                       : end.station().RegisterOnGpu(end, bytes, {}));
    return absl::OkStatus();
  });
}

Result RegisterDmaBuf(void* comm, void* data, size_t size, int kind, uint64_t offset,
                      int descriptor, void** memory) {
  // NCCL's own InfiniBand plugin treats an fd of -1 as a plain regMr.
  if (descriptor == -1) return RegisterMemory(comm, data, size, kind, memory);
  Clear(memory);
  return Perform("regMrDmaBuf", [&]() -> absl::Status {
    WEFT_RETURN_IF_ERROR(NotNull({comm, memory}));
    WEFT_ASSIGN_OR_RETURN(const auto dma_buf, DmaBufOf(data, kind, offset, descriptor));
    WEFT_ASSIGN_OR_RETURN(const auto bytes, RangeAt(data, size));
    auto& end = *static_cast<Comm*>(comm);
    WEFT_ASSIGN_OR_RETURN(*memory, end.station().RegisterOnGpu(end, bytes, dma_buf));
    return absl::OkStatus();
  });
}

}  // namespace weft::nccl
