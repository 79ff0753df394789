#pragma once

#include <optional>
#include <span>

#include "nccl_api/abi.h"

// NCCL's calls that are off the data path, in a form that serves every ABI version. A context of
// nothing means a version without contexts.

namespace weft::nccl {

Result Init(std::optional<void**> context, uint64_t communicator, const Config* config,
            Logger logger);
Result Finalize(void* context);

Result CountDevices(int* count);
// With the newest layout; the tables copy from it what their versions have.
Result GetProperties(int device, Properties<12>* properties);
// The first `count` of `members` become one device.
Result Fuse(int version, int* device, int count, std::span<const int> members);

Result Listen(std::optional<void*> context, int device, void* handle, void** listener);
// Only v10 has a config here.
Result Connect(std::optional<void*> context, const Config* config, int device, void* handle,
               void** comm);
Result Accept(void* listener, void** comm);
Result CloseListener(void* listener);
Result CloseComm(void* comm);

Result RegisterMemory(void* comm, void* data, size_t size, int kind, void** memory);
Result RegisterDmaBuf(void* comm, void* data, size_t size, int kind, uint64_t offset,
                      int descriptor, void** memory);
Result DeregisterMemory(void* comm, void* memory);

}  // namespace weft::nccl
