#pragma once

#include <optional>

#include "nccl_api/rma_abi.h"
#include "protocols/team/requests.h"

// NCCL's GIN and RMA calls, in one form for every ABI version. One Team serves as both the collComm
// and each of its contexts.

namespace weft::nccl::rma {

Result Init(void** context, uint64_t communicator, Logger logger);
Result Finalize(void* context);
Result CountDevices(int* count);
Result GetProperties(int device, Properties<12>* properties);

Result Listen(void* context, int device, void* handle, void** listener);
Result CloseListener(void* listener);
Result Connect(void** handles, int ranks, int rank, void* listener, void** group);
Result CloseGroup(void* group);
Result CreateContext(void* group, const ContextConfig14* config, void** context);
Result DestroyContext(void* context);

// `fd` is -1 without a dma-buf. Before v14, the same handle is also returned in `gin_handle`.
Result Register(void* group, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                uint64_t flags, void** window, std::optional<void**> for_kernels);
Result Deregister(void* group, void* window);

struct Signalling {
  team::Place word;
  uint64_t value;
  SignalOperation operation;
  bool strong;
};

team::Place At(void* window, uint64_t offset);
// Before v13, `context` is the collComm, createContext is optional, and there is no `index`.
Result Start(void* context, std::optional<int> index, team::Transfer transfer,
             const std::optional<Signalling>& signalling, void** request);
Result Flush(void* context, int index, void** request);
Result Test(void* group, void* request, int* done);
Result Progress(void* context);
Result QueryLastError(void* context, bool* failed);

}  // namespace weft::nccl::rma
