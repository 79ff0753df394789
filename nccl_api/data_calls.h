#pragma once

#include "nccl_api/boundary.h"
#include "protocols/comm.h"

// NCCL's calls on the data path. Each checks its pointers and jumps into the comm.

namespace weft::nccl {

[[gnu::cold, gnu::noinline]] inline Result RefusePost(const char* call, const char* problem,
                                                      void** request) noexcept {
  if (request != nullptr) *request = nullptr;
  return Refuse(call, problem);
}

// A negative int size becomes one that is too large, and is refused as that.
template <auto kMethod>
[[gnu::always_inline]] inline Result Post(const char* call, void* comm, void* data, size_t size,
                                          void* memory, void** request) {
  auto* end = static_cast<Comm*>(comm);
  if (request == nullptr) [[unlikely]] {
    return RefusePost(call, "the request pointer is null", request);
  }
  if (end == nullptr) [[unlikely]] {
    return RefusePost(call, "the comm is null", request);
  }
  return ResultOf((end->*kMethod)(static_cast<std::byte*>(data), size,
                                  static_cast<Registration*>(memory), *request));
}

// NCCL's tag picks a buffer within a group, so with groups of one it has nothing to say.
[[gnu::always_inline]] inline Result Send(void* comm, void* data, size_t size, void* memory,
                                          void** request) {
  return Post<&Comm::Send>("isend", comm, data, size, memory, request);
}

template <typename Size>
[[gnu::always_inline]] inline Result Receive(void* comm, int count, void** data, const Size* sizes,
                                             void** memory, void** request) {
  if (count != 1) [[unlikely]] {
    return RefusePost("irecv", "a group must hold one buffer, as maxRecvs says", request);
  }
  if (data == nullptr) [[unlikely]] {
    return RefusePost("irecv", "the array of buffers is null", request);
  }
  if (sizes == nullptr) [[unlikely]] {
    return RefusePost("irecv", "the array of sizes is null", request);
  }
  return Post<&Comm::Receive>("irecv", comm, *data, static_cast<size_t>(*sizes),
                              memory != nullptr ? *memory : nullptr, request);
}

// Host memory needs no flush, which a null request says.
inline Result Flush(void*, int, void**, int*, void**, void** request) {
  if (request == nullptr) return Refuse("iflush", "the request pointer is null");
  *request = nullptr;
  return Result::kSuccess;
}

inline Result Test(void* request, int* done, int* size) {
  if (request == nullptr || done == nullptr) [[unlikely]] {
    if (done != nullptr) *done = 0;
    return Refuse("test", "the request or the done pointer is null");
  }
  const Ticket ticket = Ticket::FromRaw(request);
  if (ticket.done()) return ResultOf(Verdict{*done, size}.Done(ticket.done_size()));
  return ResultOf(ticket.request().comm.Test({*done, size}, ticket.request()));
}

}  // namespace weft::nccl
