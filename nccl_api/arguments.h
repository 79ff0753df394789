#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "core/status.h"
#include "fabric/ofi/mr_registrar.h"
#include "nccl_api/abi.h"

// Argument checks, shared by the net and the one-sided calls.

namespace weft::nccl {

inline absl::Status CheckNotNull(std::initializer_list<const void*> arguments) {
  if (std::ranges::count(arguments, nullptr) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError("a pointer argument is null");
}

// NCCL may pass an uninitialized output, and uses its value even after an error.
inline void ClearOutput(void** output) {
  if (output != nullptr) *output = nullptr;
}

inline absl::StatusOr<std::span<std::byte>> ToByteSpan(void* data, size_t size) {
  if (size > PTRDIFF_MAX || (data == nullptr && size != 0) ||
      size > UINTPTR_MAX - reinterpret_cast<uintptr_t>(data)) {
    return absl::InvalidArgumentError("the range has a null address or an impossible size");
  }
  return std::span(static_cast<std::byte*>(data), size);
}

inline absl::Status CheckPtrType(int type) {
  if (type == kPtrHost || type == kPtrCuda) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no memory of type ", type));
}

inline absl::StatusOr<fabric::GpuMemoryAttr::DmaBuf> ToDmaBuf(const void* data, int type,
                                                              uint64_t offset, int fd) {
  if (type != kPtrCuda || fd < 0 || offset > reinterpret_cast<uintptr_t>(data)) {
    return absl::InvalidArgumentError(
        "a dma-buf needs GPU memory, a file descriptor and a valid offset");
  }
  return fabric::GpuMemoryAttr::DmaBuf{fd, offset};
}

}  // namespace weft::nccl
