#pragma once

#include "nccl_api/abi.h"

// NCCL's ABI for one-sided communication through its host proxy. GIN versions 11 to 13 and RMA
// versions 13 and 14 form one series, in which the 13s are equal. Members have NCCL's names.

namespace weft::nccl {

// NCCL_NET_MR_FLAG_FORCE_SO, strict ordering. NCCL sets it for signals, and for windows that ask.
inline constexpr uint64_t kStrictOrder = 1;

enum class SignalOperation : uint32_t { kIncrement = 1, kAdd = 2 };

struct ContextConfig13 {
  int signals;
  int counters;
  int contexts;
  int queue_depth;
  // Negative if it is not set.
  int traffic_class;
};
struct ContextConfig14 {
  int contexts;
  int traffic_class;
  int rank_stride;
};

// The signatures that differ between versions, each named for the version that introduced it.
using Join11 = Result (*)(void* context, void** handles, int ranks, int rank, void* listener,
                          void** group);
using Join12 = Result (*)(void* context, void** handles, int ranks, int rank, int connections,
                          int queue_depth, void* listener, void** group);

using CreateContext11 = Result (*)(void* group, int signals, int counters, void** context,
                                   DeviceHandle**);
using CreateContext12 = Result (*)(void* group, int signals, int counters, int contexts,
                                   void** context, DeviceHandle**);
using CreateContext13 = Result (*)(void* group, ContextConfig13*, void** context, DeviceHandle**);
using CreateContext14 = Result (*)(void* group, ContextConfig14*, void** context);

using RegisterWindow11 = Result (*)(void* group, void* data, size_t size, int kind, uint64_t flags,
                                    void** window, void** for_kernels);
using RegisterWindow14 = Result (*)(void* group, void* data, size_t size, int kind, uint64_t flags,
                                    void** window);

using RegisterDmaBufWindow11 = Result (*)(void* group, void* data, size_t size, int kind,
                                          uint64_t offset, int descriptor, uint64_t flags,
                                          void** window, void** for_kernels);
using RegisterDmaBufWindow14 = Result (*)(void* group, void* data, size_t size, int kind,
                                          uint64_t offset, int descriptor, uint64_t flags,
                                          void** window);

using Put11 = Result (*)(void* group, uint64_t source_offset, void* source, size_t size,
                         uint64_t target_offset, void* target, uint32_t rank, void** request);
using Put12 = Result (*)(void* group, uint64_t source_offset, void* source, size_t size,
                         uint64_t target_offset, void* target, uint32_t rank, int connection,
                         void** request);
using Put13 = Result (*)(void* context, int index, uint64_t source_offset, void* source,
                         size_t size, uint64_t target_offset, void* target, uint32_t rank,
                         void** request);

using PutSignal11 = Result (*)(void* group, uint64_t source_offset, void* source, size_t size,
                               uint64_t target_offset, void* target, uint32_t rank,
                               uint64_t signal_offset, void* signals, uint64_t value,
                               SignalOperation, void** request);
using PutSignal12 = Result (*)(void* group, uint64_t source_offset, void* source, size_t size,
                               uint64_t target_offset, void* target, uint32_t rank,
                               uint64_t signal_offset, void* signals, uint64_t value,
                               SignalOperation, int connection, void** request);
using PutSignal13 = Result (*)(void* context, int index, uint64_t source_offset, void* source,
                               size_t size, uint64_t target_offset, void* target, uint32_t rank,
                               uint64_t signal_offset, void* signals, uint64_t value,
                               SignalOperation, void** request);
using PutSignal14 = Result (*)(void* context, int index, uint64_t source_offset, void* source,
                               size_t size, uint64_t target_offset, void* target, uint32_t rank,
                               uint64_t signal_offset, void* signals, uint64_t value,
                               SignalOperation, bool strong, void** request);

using Get13 = Result (*)(void* context, int index, uint64_t source_offset, void* source,
                         size_t size, uint64_t target_offset, void* target, uint32_t rank,
                         void** request);
using Flush13 = Result (*)(void* context, int index, void* window, uint32_t rank, void** request);

// The net ABI version whose properties struct a one-sided version uses.
template <int kVersion>
inline constexpr int kPropertiesOfRma = kVersion >= 13 ? 12 : 11;

// What a plugin exports as ncclGinPlugin_v<kVersion> or ncclRmaPlugin_v<kVersion>.
template <int kVersion>
struct RmaTable {
  const char* name;
  Result (*init)(void** context, uint64_t communicator, Logger);
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<kPropertiesOfRma<kVersion>>*);
  Listen11 listen;
  std::conditional_t<kVersion == 12, Join12, Join11> connect;
  From<kVersion, 14, CreateContext14,
       From<kVersion, 13, CreateContext13, From<kVersion, 12, CreateContext12, CreateContext11>>>
      create_context;
  From<kVersion, 14, RegisterWindow14, RegisterWindow11> register_memory;
  From<kVersion, 14, RegisterDmaBufWindow14, RegisterDmaBufWindow11> register_dma_buf;
  Result (*deregister_memory)(void* group, void* window);
  Result (*destroy_context)(void* context);
  Result (*close_group)(void* group);
  Result (*close_listen)(void* listener);
  From<kVersion, 13, Put13, From<kVersion, 12, Put12, Put11>> put;
  From<kVersion, 14, PutSignal14,
       From<kVersion, 13, PutSignal13, From<kVersion, 12, PutSignal12, PutSignal11>>>
      put_signal;
  [[no_unique_address]] MemberIf<kVersion >= 13, Get13, 0> get;
  [[no_unique_address]] MemberIf<kVersion >= 13, Flush13, 1> flush;
  Result (*test)(void* group, void* request, int* done);
  // One slot, renamed in version 14. It takes the collComm before version 13, and then a context.
  Result (*progress)(void*);
  Result (*query_last_error)(void* context, bool* failed);
  Result (*finalize)(void* context);
};

static_assert(sizeof(ContextConfig13) == 20 && offsetof(ContextConfig13, contexts) == 8);
static_assert(sizeof(ContextConfig14) == 12 && offsetof(ContextConfig14, traffic_class) == 4);
static_assert(sizeof(RmaTable<11>) == 152 && sizeof(RmaTable<12>) == 152);
static_assert(sizeof(RmaTable<13>) == 168 && sizeof(RmaTable<14>) == 168);
static_assert(offsetof(RmaTable<11>, connect) == 40 && offsetof(RmaTable<11>, put) == 104);
static_assert(offsetof(RmaTable<11>, test) == 120 && offsetof(RmaTable<12>, finalize) == 144);
static_assert(offsetof(RmaTable<13>, deregister_memory) == 72 &&
              offsetof(RmaTable<13>, get) == 120);
static_assert(offsetof(RmaTable<14>, close_listen) == 96 && offsetof(RmaTable<14>, test) == 136);
static_assert(offsetof(RmaTable<14>, query_last_error) == 152);

}  // namespace weft::nccl
