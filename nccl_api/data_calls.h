#pragma once

#include "nccl_api/boundary.h"
#include "protocols/station.h"

// NCCL's calls on the data path. They are inline so that each table's entry is one function.

namespace weft::nccl {

// A negative int size becomes one that is too large, and is refused as that.
template <Comm::Direction kDirection>
[[gnu::always_inline]] inline Result Post(const char* call, void* comm, void* data, size_t size,
                                          void* memory, void** request) noexcept {
  auto* end = static_cast<Comm*>(comm);
  if (request == nullptr) [[unlikely]] {
    return Refuse(call, "the request pointer is null");
  }
  *request = nullptr;
  if (end == nullptr || end->direction() != kDirection) [[unlikely]] {
    return Refuse(call, "the comm is null, or goes the other way");
  }
  try {
    const Posting posting = end->station().Post(*end, {static_cast<std::byte*>(data), size},
                                                static_cast<Registration*>(memory));
    *request = posting.request;
    return ResultOf(posting.code);
  } catch (const std::exception& error) {
    return Survive(call, error);
  }
}

// NCCL's tag picks a buffer within a group, so with groups of one it has nothing to say.
[[gnu::always_inline]] inline Result Send(void* comm, void* data, size_t size, void* memory,
                                          void** request) noexcept {
  return Post<Comm::Direction::kSend>("isend", comm, data, size, memory, request);
}

template <typename Size>
[[gnu::always_inline]] inline Result Receive(void* comm, int count, void** data, const Size* sizes,
                                             void** memory, void** request) noexcept {
  if (count != 1 || data == nullptr || sizes == nullptr) [[unlikely]] {
    if (request != nullptr) *request = nullptr;
    return Refuse("irecv", count != 1 ? "a group must hold one buffer, as maxRecvs says"
                                      : "the buffers or their sizes are null");
  }
  return Post<Comm::Direction::kReceive>("irecv", comm, *data, static_cast<size_t>(*sizes),
                                         memory != nullptr ? *memory : nullptr, request);
}

// Host memory needs no flush, which a null request says.
inline Result Flush(void*, int, void**, int*, void**, void** request) noexcept {
  if (request == nullptr) return Refuse("iflush", "the request pointer is null");
  *request = nullptr;
  return Result::kSuccess;
}

inline Result Test(void* request, int* done, int* sizes) noexcept {
  if (request == nullptr || done == nullptr) [[unlikely]] {
    if (done != nullptr) *done = 0;
    return Refuse("test", "the request or the done pointer is null");
  }
  try {
    auto& tested = *static_cast<Request*>(request);
    const Verdict verdict = tested.comm.station().Test(tested);
    *done = verdict.done ? 1 : 0;
    if (verdict.done && sizes != nullptr) *sizes = static_cast<int>(verdict.size);
    return ResultOf(verdict.code);
  } catch (const std::exception& error) {
    *done = 0;
    return Survive("test", error);
  }
}

}  // namespace weft::nccl
