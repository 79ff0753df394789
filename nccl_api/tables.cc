// The exported tables: each version's signatures, fitted to the calls that all versions share.

#include <cstdlib>

#include "absl/strings/match.h"
#include "nccl_api/abi.h"
#include "nccl_api/convert.h"
#include "nccl_api/data_calls.h"
#include "nccl_api/setup_calls.h"

namespace weft::nccl {
namespace {

// Converts to whichever of its functions has the signature that a table's slot wants.
template <typename... Functions>
struct OneOf : Functions... {};
template <typename... Functions>
OneOf(Functions...) -> OneOf<Functions...>;

constexpr OneOf kInit{
    [](Logger logger) { return Init(std::nullopt, nullptr, logger); },
    [](Logger logger, ProfilerCallback) { return Init(std::nullopt, nullptr, logger); },
    [](void** context, uint64_t, Config* config, Logger logger, ProfilerCallback) {
      return Init(context, config, logger);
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
Result GetPropertiesAs(int device, Properties<kVersion>* out) {
  Properties<12> all{};
  const Result result = GetProperties(device, out != nullptr ? &all : nullptr);
  if (result == Result::kSuccess) *out = Convert<kVersion>(all);
  return result;
}

template <int kVersion>
Result FuseAs(int* device, FusedDevices<kVersion>* fused) {
  if (fused == nullptr) return Fuse(device, 0, {});
  return Fuse(device, fused->count, fused->members);
}

// NCCL skips a plugin whose name is not NCCL_NET, and scripts for aws-ofi-nccl set that.
const char* NetworkName() {
  const char* wanted = std::getenv("NCCL_NET");  // NOLINT(concurrency-mt-unsafe): as NCCL does
  for (const char* alias : {"Libfabric", "AWS Libfabric", "OFI"}) {
    if (wanted != nullptr && absl::EqualsIgnoreCase(wanted, alias)) return alias;
  }
  return "Weft";
}

template <int kVersion>
Table<kVersion> MakeTable() {
  Table<kVersion> table{
      .name = NetworkName(),
      .init = kInit,
      .devices = CountDevices,
      .get_properties = GetPropertiesAs<kVersion>,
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
