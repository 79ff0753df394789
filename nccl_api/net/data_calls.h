#pragma once

#include <array>
#include <utility>

#include "nccl_api/boundary.h"
#include "protocols/base/data_path.h"

// NCCL's data-path calls. Each checks its pointers, and tail-calls the comm.

namespace weft::nccl {

[[gnu::cold, gnu::noinline]] inline Result RejectPost(const char* call, const char* problem,
                                                      void** request) noexcept {
  if (request != nullptr) *request = nullptr;
  return InvalidArgument(call, problem);
}

// A negative int size converts to a huge size_t, which the comm rejects as too large.
template <auto kMethod>
[[gnu::always_inline]] inline Result Post(const char* call, void* comm, void* data, size_t size,
                                          int tag, void* mhandle, void** request) {
  auto* weft_comm = static_cast<Comm*>(comm);
  if (request == nullptr) [[unlikely]] {
    return RejectPost(call, "the request pointer is null", request);
  }
  if (weft_comm == nullptr) [[unlikely]] {
    return RejectPost(call, "the comm is null", request);
  }
  return ToNcclResult((weft_comm->*kMethod)(static_cast<std::byte*>(data), size, tag,
                                            static_cast<MrHandle*>(mhandle), *request));
}

[[gnu::always_inline]] inline Result Isend(void* comm, void* data, size_t size, int tag,
                                           void* mhandle, void** request) {
  return Post<&Comm::Send>("isend", comm, data, size, tag, mhandle, request);
}

// Passes a group of receive buffers to `kPost`, a function of data_path.
template <auto kPost, typename Size>
[[gnu::noinline]] Result PostGroup(const char* call, void* comm, int count, void** data,
                                   const Size* sizes, const int* tags, void** mhandle,
                                   void** request) {
  if (request == nullptr || comm == nullptr || data == nullptr || sizes == nullptr ||
      tags == nullptr) {
    return RejectPost(call, "a pointer argument is null", request);
  }
  if (count < 1 || std::cmp_greater(count, kMaxGroupSize)) {
    return RejectPost(call, "a group must hold from one buffer to maxRecvs", request);
  }
  auto& weft_comm = *static_cast<Comm*>(comm);
  if (weft_comm.direction() != Direction::kReceive)
    return ToNcclResult(weft_comm.RejectWrongDirection(*request));
  std::array<UserBuffer, kMaxGroupSize> buffers;
  const auto group = std::span(buffers).first(static_cast<size_t>(count));
  for (size_t i = 0; i < group.size(); ++i) {
    group[i] = {{static_cast<std::byte*>(data[i]), static_cast<size_t>(sizes[i])},
                tags[i],
                mhandle != nullptr ? static_cast<MrHandle*>(mhandle[i]) : nullptr};
  }
  return ToNcclResult(kPost(weft_comm, group, *request));
}

template <typename Size>
[[gnu::always_inline]] inline Result Irecv(void* comm, int count, void** data, const Size* sizes,
                                           const int* tags, void** mhandle, void** request) {
  if (count != 1 || data == nullptr || sizes == nullptr || tags == nullptr) [[unlikely]] {
    return PostGroup<&data_path::PostGroup>("irecv", comm, count, data, sizes, tags, mhandle,
                                            request);
  }
  return Post<&Comm::Receive>("irecv", comm, *data, static_cast<size_t>(*sizes), *tags,
                              mhandle != nullptr ? *mhandle : nullptr, request);
}

// Sets `*request` to null if the flush is already complete.
inline Result Iflush(void* comm, int count, void** data, int* sizes, void** mhandle,
                     void** request) {
  constexpr std::array<int, kMaxGroupSize> kNoTags{};
  return PostGroup<&data_path::PostFlush>("iflush", comm, count, data, sizes, kNoTags.data(),
                                          mhandle, request);
}

inline Result Test(void* request, int* done, int* size) {
  if (request == nullptr || done == nullptr) [[unlikely]] {
    if (done != nullptr) *done = 0;
    return InvalidArgument("test", "the request or the done pointer is null");
  }
  const RequestHandle handle = RequestHandle::FromRaw(request);
  if (handle.done()) return ToNcclResult(TestOutput{*done, size}.Done(handle.done_size()));
  if (handle.is_slow()) [[unlikely]] {
    return ToNcclResult(data_path::TestSlow(handle, {*done, size}));
  }
  return ToNcclResult(handle.request().comm.Test({*done, size}, handle.request()));
}

}  // namespace weft::nccl
