#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/pinned.h"
#include "nccl_api/abi.h"

namespace weft::driver {

using Handle = std::array<std::byte, nccl::kHandleSize>;

// Any NCCL net plugin, opened as NCCL opens it and called through one ABI version. Each object is
// one communicator rank's view: it holds that rank's context. The library closes with the object.
class Plugin : Pinned {
 public:
  using Result = nccl::Result;

  struct Buffer {
    void* data;
    size_t size;
    int tag;
    void* memory;
  };

  static constexpr int kOldestVersion = 6;
  static constexpr int kNewestVersion = 12;
  static constexpr unsigned char kDirt = 0xa5;

  // Takes the newest table that is no newer than `newest_version`.
  static absl::StatusOr<std::unique_ptr<Plugin>> Load(const std::string& path,
                                                      int newest_version = kNewestVersion);
  virtual ~Plugin() = default;

  virtual int version() const = 0;
  virtual const char* name() const = 0;
  // The members that are null though NCCL calls them for every plugin.
  virtual std::vector<const char*> MissingCalls() const = 0;

  // For the next init, or under v10 for the next connect. Earlier versions have none.
  virtual void SetTrafficClass(int traffic_class) = 0;
  virtual Result Init(nccl::Logger logger) = 0;
  // Succeeds without a call in the versions that have none.
  virtual Result Finalize() = 0;
  virtual Result Devices(int* count) = 0;
  virtual Result GetProperties(int device, nccl::Properties<kNewestVersion>* properties) = 0;
  // The same into memory that is full of `kDirt`, and larger than this version's struct.
  virtual Result GetPropertiesOverDirt(int device, nccl::Properties<kNewestVersion>* properties,
                                       bool* overran) = 0;
  // Gives ncclInvalidUsage without a call where the plugin or the version cannot fuse that many.
  virtual Result Fuse(std::span<const int> members, int* device) = 0;

  virtual Result Listen(int device, void* handle, void** listener) = 0;
  virtual Result Connect(int device, void* handle, void** comm) = 0;
  virtual Result Accept(void* listener, void** comm) = 0;
  virtual Result Register(void* comm, void* data, size_t size, int kind, void** memory) = 0;
  // Gives ncclInvalidUsage without a call where the plugin has none.
  virtual Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset,
                                int descriptor, void** memory) = 0;
  virtual Result Deregister(void* comm, void* memory) = 0;

  virtual Result Send(void* comm, void* data, size_t size, void* memory, void** request,
                      int tag = 0) = 0;
  // A group of one.
  virtual Result Receive(void* comm, void* data, size_t size, void* memory, void** request,
                         int tag = 0) = 0;
  virtual Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) = 0;
  virtual Result Flush(void* comm, std::span<const Buffer> group, void** request) = 0;
  virtual Result Test(void* request, int* done, int* sizes) = 0;

  // For a receive of `count` buffers that is done. It succeeds where the plugin has no such call.
  virtual Result Consumed(void* comm, int count, void* request) = 0;

  virtual Result CloseSend(void* comm) = 0;
  virtual Result CloseReceive(void* comm) = 0;
  virtual Result CloseListen(void* listener) = 0;
};

// Names the call and NCCL's code.
absl::Status FailureOf(const char* call, nccl::Result result);
inline absl::Status StatusOf(const char* call, nccl::Result result) {
  return result == nccl::Result::kSuccess ? absl::OkStatus() : FailureOf(call, result);
}

}  // namespace weft::driver
