#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "core/status.h"
#include "fabric/registrar.h"
#include "nccl_api/abi.h"

// Argument checks, shared by the net and the one-sided calls.

namespace weft::nccl {

inline absl::Status NotNull(std::initializer_list<const void*> arguments) {
  if (std::ranges::count(arguments, nullptr) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError("a pointer argument is null");
}

// NCCL may pass an uninitialized output, and uses its value even after an error.
inline void Clear(void** output) {
  if (output != nullptr) *output = nullptr;
}

inline absl::StatusOr<std::span<std::byte>> RangeAt(void* data, size_t size) {
  if (size > PTRDIFF_MAX || (data == nullptr && size != 0) ||
      size > UINTPTR_MAX - reinterpret_cast<uintptr_t>(data)) {
    return absl::InvalidArgumentError("the range has a null address or an impossible size");
  }
  return std::span(static_cast<std::byte*>(data), size);
}

inline absl::Status CheckKind(int kind) {
  if (kind == kHostMemory || kind == kCudaMemory) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no memory of type ", kind));
}

inline absl::StatusOr<fabric::OnGpu::DmaBuf> DmaBufOf(const void* data, int kind, uint64_t offset,
                                                      int descriptor) {
  if (kind != kCudaMemory || descriptor < 0 || offset > reinterpret_cast<uintptr_t>(data)) {
    return absl::InvalidArgumentError(
        "a dma-buf needs GPU memory, a descriptor, and an offset that is possible");
  }
  return fabric::OnGpu::DmaBuf{descriptor, offset};
}

}  // namespace weft::nccl
