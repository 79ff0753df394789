#pragma once

#include <dlfcn.h>
#include <nccl.h>

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tests/nccl/cuda/runtime.h"
#include "tests/nccl/kernels/kernels.h"

namespace weft::nccl_rig {

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define WEFT_NCCL_CALL(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(dlsym(handle, #name))
// NOLINTEND(bugprone-macro-parentheses)

// The part of NCCL's public API that the rig uses.
struct Api {
  void* handle;

  WEFT_NCCL_CALL(ncclGetVersion);
  WEFT_NCCL_CALL(ncclGetErrorString);
  WEFT_NCCL_CALL(ncclGetLastError);
  WEFT_NCCL_CALL(ncclGetUniqueId);
  WEFT_NCCL_CALL(ncclCommInitRank);
  WEFT_NCCL_CALL(ncclCommSplit);
  WEFT_NCCL_CALL(ncclCommDestroy);
  WEFT_NCCL_CALL(ncclCommAbort);
  WEFT_NCCL_CALL(ncclCommGetAsyncError);
  WEFT_NCCL_CALL(ncclCommRegister);
  WEFT_NCCL_CALL(ncclCommDeregister);
  WEFT_NCCL_CALL(ncclGroupStart);
  WEFT_NCCL_CALL(ncclGroupEnd);
  WEFT_NCCL_CALL(ncclAllReduce);
  WEFT_NCCL_CALL(ncclSend);
  WEFT_NCCL_CALL(ncclRecv);
};

#undef WEFT_NCCL_CALL

// A release of NCCL, running without a GPU. Its statically linked CUDA runtime is replaced by the
// stand-in, and its kernels by the CPU kernels. Its plugin loader, topology search, tuning and
// proxy threads are unmodified.
class Library : NonMovable {
 public:
  // Call once per process, before it starts threads. The library is never unloaded.
  static absl::StatusOr<Library*> Load(const std::string& path, const Gpus& gpus);

  const Api& api() const { return api_; }
  // For example, "2.30.7".
  std::string release() const;
  Kernels& kernels() { return kernels_; }

  // Converts `result`, and appends NCCL's last warning. ncclRemoteError becomes Unavailable.
  absl::Status StatusOf(std::string_view call, ncclResult_t result) const;

 private:
  Library(const Api& api, int version, const Layout& layout, std::span<const int> functions)
      : api_(api), version_(version), kernels_(layout, functions) {}

  const Api api_;
  const int version_;
  Kernels kernels_;
};

}  // namespace weft::nccl_rig
