#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/non_movable.h"
#include "nccl_api/abi.h"

namespace weft::driver {

using Handle = std::array<std::byte, nccl::kHandleSize>;

// Any NCCL net plugin, loaded as NCCL loads it and called through one ABI version. Each object
// holds the plugin context of one communicator rank. The destructor calls dlclose.
class Plugin : NonMovable {
 public:
  using Result = nccl::Result;

  struct Buffer {
    void* data;
    size_t size;
    int tag;
    void* mhandle;
  };

  static constexpr int kMinVersion = 6;
  static constexpr int kMaxVersion = 12;
  static constexpr unsigned char kPoison = 0xa5;

  // Binds the newest ABI version that the plugin exports, up to `max_version`.
  static absl::StatusOr<std::unique_ptr<Plugin>> Load(const std::string& path,
                                                      int max_version = kMaxVersion);
  virtual ~Plugin() = default;

  virtual int version() const = 0;
  virtual const char* name() const = 0;
  // The names of mandatory functions that are null in the plugin's vtable.
  virtual std::vector<const char*> MissingFunctions() const = 0;

  // Applies to the next init, or under v10 to the next connect. Earlier versions ignore it.
  virtual void SetTrafficClass(int traffic_class) = 0;
  virtual Result Init(nccl::Logger logger) = 0;
  // A no-op before v11, which introduced finalize.
  virtual Result Finalize() = 0;
  virtual Result Devices(int* count) = 0;
  virtual Result GetProperties(int device, nccl::Properties<kMaxVersion>* properties) = 0;
  // Calls getProperties on memory filled with kPoison, to expose unset fields. Sets `overran` if
  // the plugin wrote past this version's struct.
  virtual Result GetPropertiesPoisoned(int device, nccl::Properties<kMaxVersion>* properties,
                                       bool* overran) = 0;
  // makeVDevice. Returns ncclInvalidUsage without calling the plugin if it lacks the function, or
  // if this version cannot fuse that many devices.
  virtual Result Fuse(std::span<const int> members, int* device) = 0;

  virtual Result Listen(int device, void* handle, void** listener) = 0;
  virtual Result Connect(int device, void* handle, void** comm) = 0;
  virtual Result Accept(void* listener, void** comm) = 0;
  virtual Result Register(void* comm, void* data, size_t size, int kind, void** mhandle) = 0;
  // Returns ncclInvalidUsage if the plugin has no regMrDmaBuf.
  virtual Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset,
                                int descriptor, void** mhandle) = 0;
  virtual Result Deregister(void* comm, void* mhandle) = 0;

  virtual Result Send(void* comm, void* data, size_t size, void* mhandle, void** request,
                      int tag = 0) = 0;
  // irecv with a single buffer.
  virtual Result Receive(void* comm, void* data, size_t size, void* mhandle, void** request,
                         int tag = 0) = 0;
  virtual Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) = 0;
  virtual Result Flush(void* comm, std::span<const Buffer> group, void** request) = 0;
  virtual Result Test(void* request, int* done, int* sizes) = 0;

  // irecvConsumed, for a completed receive of `count` buffers. A no-op if the plugin lacks it.
  virtual Result ReceiveConsumed(void* comm, int count, void* request) = 0;

  virtual Result CloseSend(void* comm) = 0;
  virtual Result CloseReceive(void* comm) = 0;
  virtual Result CloseListen(void* listener) = 0;
};

// Returns an error that names the call and NCCL's result code.
absl::Status ErrorFromResult(const char* call, nccl::Result result);
inline absl::Status StatusOf(const char* call, nccl::Result result) {
  return result == nccl::Result::kSuccess ? absl::OkStatus() : ErrorFromResult(call, result);
}

}  // namespace weft::driver
