// The exported net vtables, which adapt each version's signatures to the shared calls.

#include <cstdlib>

#include "nccl_api/abi.h"
#include "nccl_api/convert.h"
#include "nccl_api/data_calls.h"
#include "nccl_api/one_of.h"
#include "nccl_api/root.h"
#include "nccl_api/setup_calls.h"

namespace weft::nccl {
namespace {

constexpr OneOf kInit{
    [](Logger logger) { return Init(std::nullopt, 0, nullptr, logger); },
    [](Logger logger, ProfilerCallback) { return Init(std::nullopt, 0, nullptr, logger); },
    [](void** context, uint64_t communicator, Config* config, Logger logger, ProfilerCallback) {
      return Init(context, communicator, config, logger);
    },
};

constexpr OneOf kListen{
    [](int device, void* handle, void** out) { return Listen(std::nullopt, device, handle, out); },
    [](void* context, int device, void* handle, void** out) {
      return Listen(context, device, handle, out);
    },
};

constexpr OneOf kConnect{
    [](int device, void* handle, void** out) {
      return Connect(std::nullopt, nullptr, device, handle, out);
    },
    [](int device, void* handle, void** out, DeviceHandle**) {
      return Connect(std::nullopt, nullptr, device, handle, out);
    },
    [](int device, Config* config, void* handle, void** out, DeviceHandle**) {
      return Connect(std::nullopt, config, device, handle, out);
    },
    [](void* context, int device, void* handle, void** out, DeviceHandle**) {
      return Connect(context, nullptr, device, handle, out);
    },
};

constexpr OneOf kAccept{
    [](void* listener, void** out) { return Accept(listener, out); },
    [](void* listener, void** out, DeviceHandle**) { return Accept(listener, out); },
};

constexpr auto kRegister = [](void* comm, void* data, auto size, int kind, void** out) {
  return RegisterMemory(comm, data, static_cast<size_t>(size), kind, out);
};

constexpr OneOf kSend{
    [](void* comm, void* data, auto size, int tag, void* memory, void** request) {
      return Send(comm, data, static_cast<size_t>(size), tag, memory, request);
    },
    [](void* comm, void* data, size_t size, int tag, void* memory, void*, void** request) {
      return Send(comm, data, size, tag, memory, request);
    },
};

constexpr OneOf kReceive{
    [](void* comm, int count, void** data, auto* sizes, int* tags, void** memory, void** request) {
      return Receive(comm, count, data, sizes, tags, memory, request);
    },
    [](void* comm, int count, void** data, size_t* sizes, int* tags, void** memory, void**,
       void** request) { return Receive(comm, count, data, sizes, tags, memory, request); },
};

template <int kVersion>
Result FuseAs(int* device, FusedDevices<kVersion>* fused) {
  if (fused == nullptr) return Fuse(kVersion, device, 0, {});
  return Fuse(kVersion, device, fused->count, fused->members);
}

const char* NetworkName() {
  const char* wanted = std::getenv("NCCL_NET");  // NOLINT(concurrency-mt-unsafe): as NCCL does
  return NameAnsweringTo(wanted != nullptr ? wanted : "").value_or("Weft");
}

template <int kVersion>
Table<kVersion> MakeTable() {
  Table<kVersion> table{
      .name = NetworkName(),
      .init = kInit,
      .devices = CountDevices,
      .get_properties = GetPropertiesAs<kVersion, GetProperties>,
      .listen = kListen,
      .connect = kConnect,
      .accept = kAccept,
      .register_memory = kRegister,
      .register_dma_buf = RegisterDmaBuf,
      .deregister_memory = DeregisterMemory,
      .send = kSend,
      .receive = kReceive,
      .flush = PostFlush,
      .test = Test,
      .close_send = CloseComm,
      .close_receive = CloseComm,
      .close_listen = CloseListener,
  };
  if constexpr (kVersion >= 9) table.fuse_devices = FuseAs<kVersion>;
  if constexpr (kVersion >= 11) table.finalize = Finalize;
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
extern const Table<6> ncclNetPlugin_v6 = MakeTable<6>();
extern const Table<7> ncclNetPlugin_v7 = MakeTable<7>();
extern const Table<8> ncclNetPlugin_v8 = MakeTable<8>();
extern const Table<9> ncclNetPlugin_v9 = MakeTable<9>();
extern const Table<10> ncclNetPlugin_v10 = MakeTable<10>();
extern const Table<11> ncclNetPlugin_v11 = MakeTable<11>();
extern const Table<12> ncclNetPlugin_v12 = MakeTable<12>();
}
#pragma GCC visibility pop

}  // namespace weft::nccl
