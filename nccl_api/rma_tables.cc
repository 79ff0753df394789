// The exported GIN and RMA vtables, which adapt each version's signatures to the shared calls.

#include "nccl_api/convert.h"
#include "nccl_api/one_of.h"
#include "nccl_api/rma_calls.h"

namespace weft::nccl::rma {
namespace {

// Ignores the context argument: for host RMA, NCCL passes the net plugin's context.
constexpr OneOf kConnect{
    [](void*, void** handles, int ranks, int rank, void* listener, void** group) {
      return Connect(handles, ranks, rank, listener, group);
    },
    [](void*, void** handles, int ranks, int rank, int, int, void* listener, void** group) {
      return Connect(handles, ranks, rank, listener, group);
    },
};

// Kernels talk to NCCL's proxy, so there is no device handle.
Result CreateForProxy(void* group, std::optional<ContextConfig14> config, void** context,
                      DeviceHandle** for_kernels) {
  if (for_kernels != nullptr) *for_kernels = nullptr;
  return CreateContext(group, config ? &*config : nullptr, context);
}

constexpr OneOf kCreateContext{
    [](void* group, int, int, void** context, DeviceHandle** handle) {
      return CreateForProxy(group, {{1, -1, 1}}, context, handle);
    },
    [](void* group, int, int, int contexts, void** context, DeviceHandle** handle) {
      return CreateForProxy(group, {{contexts, -1, 1}}, context, handle);
    },
    [](void* group, ContextConfig13* config, void** context, DeviceHandle** handle) {
      if (config == nullptr) return CreateForProxy(group, std::nullopt, context, handle);
      return CreateForProxy(group, {{config->contexts, config->traffic_class, 1}}, context, handle);
    },
    [](void* group, ContextConfig14* config, void** context) {
      return CreateContext(group, config, context);
    },
};

constexpr OneOf kRegister{
    [](void* group, void* data, size_t size, int kind, uint64_t flags, void** window,
       void** second) { return Register(group, data, size, kind, 0, -1, flags, window, second); },
    [](void* group, void* data, size_t size, int kind, uint64_t flags, void** window) {
      return Register(group, data, size, kind, 0, -1, flags, window, std::nullopt);
    },
};

constexpr OneOf kRegisterDmaBuf{
    [](void* group, void* data, size_t size, int kind, uint64_t offset, int descriptor,
       uint64_t flags, void** window, void** second) {
      return Register(group, data, size, kind, offset, descriptor, flags, window, second);
    },
    [](void* group, void* data, size_t size, int kind, uint64_t offset, int descriptor,
       uint64_t flags, void** window) {
      return Register(group, data, size, kind, offset, descriptor, flags, window, std::nullopt);
    },
};

team::Transfer PutOf(uint64_t from, void* source, size_t size, uint64_t to, void* target,
                     uint32_t rank) {
  return {.rank = rank, .local = At(source, from), .remote = At(target, to), .size = size};
}

constexpr OneOf kPut{
    [](void* group, uint64_t from, void* source, size_t size, uint64_t to, void* target,
       uint32_t rank, void** request) {
      return Start(group, {}, PutOf(from, source, size, to, target, rank), {}, request);
    },
    [](void* group, uint64_t from, void* source, size_t size, uint64_t to, void* target,
       uint32_t rank, int, void** request) {
      return Start(group, {}, PutOf(from, source, size, to, target, rank), {}, request);
    },
    [](void* context, int index, uint64_t from, void* source, size_t size, uint64_t to,
       void* target, uint32_t rank, void** request) {
      return Start(context, index, PutOf(from, source, size, to, target, rank), {}, request);
    },
};

// Before version 14 every signal is strong.
constexpr OneOf kPutSignal{
    [](void* group, uint64_t from, void* source, size_t size, uint64_t to, void* target,
       uint32_t rank, uint64_t word, void* signals, uint64_t value, SignalOperation operation,
       void** request) {
      return Start(group, {}, PutOf(from, source, size, to, target, rank),
                   {{At(signals, word), value, operation, true}}, request);
    },
    [](void* group, uint64_t from, void* source, size_t size, uint64_t to, void* target,
       uint32_t rank, uint64_t word, void* signals, uint64_t value, SignalOperation operation, int,
       void** request) {
      return Start(group, {}, PutOf(from, source, size, to, target, rank),
                   {{At(signals, word), value, operation, true}}, request);
    },
    [](void* context, int index, uint64_t from, void* source, size_t size, uint64_t to,
       void* target, uint32_t rank, uint64_t word, void* signals, uint64_t value,
       SignalOperation operation, void** request) {
      return Start(context, index, PutOf(from, source, size, to, target, rank),
                   {{At(signals, word), value, operation, true}}, request);
    },
    [](void* context, int index, uint64_t from, void* source, size_t size, uint64_t to,
       void* target, uint32_t rank, uint64_t word, void* signals, uint64_t value,
       SignalOperation operation, bool strong, void** request) {
      return Start(context, index, PutOf(from, source, size, to, target, rank),
                   {{At(signals, word), value, operation, strong}}, request);
    },
};

Result Get(void* context, int index, uint64_t from, void* source, size_t size, uint64_t to,
           void* target, uint32_t rank, void** request) {
  return Start(context, index, {true, rank, At(target, to), At(source, from), size}, {}, request);
}

// Ignores the mhandle, which is NCCL's signal window or null. The team tracks where gets wrote.
Result FlushGets(void* context, int index, void*, uint32_t, void** request) {
  return Flush(context, index, request);
}

template <int kVersion>
RmaTable<kVersion> MakeTable() {
  RmaTable<kVersion> table{
      .name = "Weft",
      .init = Init,
      .devices = CountDevices,
      .get_properties = GetPropertiesAs<kPropertiesOfRma<kVersion>, GetProperties>,
      .listen = Listen,
      .connect = kConnect,
      .create_context = kCreateContext,
      .register_memory = kRegister,
      .register_dma_buf = kRegisterDmaBuf,
      .deregister_memory = Deregister,
      .destroy_context = DestroyContext,
      .close_group = CloseGroup,
      .close_listen = CloseListener,
      .put = kPut,
      .put_signal = kPutSignal,
      .test = Test,
      .progress = Progress,
      .query_last_error = QueryLastError,
      .finalize = Finalize,
  };
  if constexpr (kVersion >= 13) {
    table.get = Get;
    table.flush = FlushGets;
  }
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
extern const RmaTable<11> ncclGinPlugin_v11 = MakeTable<11>();
extern const RmaTable<12> ncclGinPlugin_v12 = MakeTable<12>();
extern const RmaTable<13> ncclGinPlugin_v13 = MakeTable<13>();
extern const RmaTable<13> ncclRmaPlugin_v13 = MakeTable<13>();
extern const RmaTable<14> ncclRmaPlugin_v14 = MakeTable<14>();
}
#pragma GCC visibility pop

}  // namespace weft::nccl::rma
