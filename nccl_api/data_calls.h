#pragma once

#include <array>
#include <utility>

#include "nccl_api/boundary.h"
#include "protocols/station.h"

// NCCL's data-path calls. Each checks its pointers, and tail-calls the comm.

namespace weft::nccl {

[[gnu::cold, gnu::noinline]] inline Result RefusePost(const char* call, const char* problem,
                                                      void** request) noexcept {
  if (request != nullptr) *request = nullptr;
  return Refuse(call, problem);
}

// A negative int size converts to a huge size_t, which the comm rejects as too large.
template <auto kMethod>
[[gnu::always_inline]] inline Result Post(const char* call, void* comm, void* data, size_t size,
                                          int tag, void* memory, void** request) {
  auto* end = static_cast<Comm*>(comm);
  if (request == nullptr) [[unlikely]] {
    return RefusePost(call, "the request pointer is null", request);
  }
  if (end == nullptr) [[unlikely]] {
    return RefusePost(call, "the comm is null", request);
  }
  return ResultOf((end->*kMethod)(static_cast<std::byte*>(data), size, tag,
                                  static_cast<Registration*>(memory), *request));
}

[[gnu::always_inline]] inline Result Send(void* comm, void* data, size_t size, int tag,
                                          void* memory, void** request) {
  return Post<&Comm::Send>("isend", comm, data, size, tag, memory, request);
}

// Passes a group of receive buffers to `kMethod`, a method of the comm's worker.
template <auto kMethod, typename Size>
[[gnu::noinline]] Result PostGroup(const char* call, void* comm, int count, void** data,
                                   const Size* sizes, const int* tags, void** memory,
                                   void** request) {
  if (request == nullptr || comm == nullptr || data == nullptr || sizes == nullptr ||
      tags == nullptr) {
    return RefusePost(call, "a pointer argument is null", request);
  }
  if (count < 1 || std::cmp_greater(count, kLargestGroup)) {
    return RefusePost(call, "a group must hold from one buffer to maxRecvs", request);
  }
  auto& end = *static_cast<Comm*>(comm);
  if (end.direction() != Comm::Direction::kReceive) return ResultOf(end.RefuseDirection(*request));
  std::array<Message, kLargestGroup> messages;
  const auto group = std::span(messages).first(static_cast<size_t>(count));
  for (size_t i = 0; i < group.size(); ++i) {
    group[i] = {{static_cast<std::byte*>(data[i]), static_cast<size_t>(sizes[i])},
                tags[i],
                memory != nullptr ? static_cast<Registration*>(memory[i]) : nullptr};
  }
  return ResultOf((end.station().*kMethod)(end, group, *request));
}

template <typename Size>
[[gnu::always_inline]] inline Result Receive(void* comm, int count, void** data, const Size* sizes,
                                             const int* tags, void** memory, void** request) {
  if (count != 1 || data == nullptr || sizes == nullptr || tags == nullptr) [[unlikely]] {
    return PostGroup<&Station::PostGroup>("irecv", comm, count, data, sizes, tags, memory, request);
  }
  return Post<&Comm::Receive>("irecv", comm, *data, static_cast<size_t>(*sizes), *tags,
                              memory != nullptr ? *memory : nullptr, request);
}

// Sets `*request` to null if the flush is already complete.
inline Result PostFlush(void* comm, int count, void** data, int* sizes, void** memory,
                        void** request) {
  constexpr std::array<int, kLargestGroup> kNoTags{};
  return PostGroup<&Station::PostFlush>("iflush", comm, count, data, sizes, kNoTags.data(), memory,
                                        request);
}

inline Result Test(void* request, int* done, int* size) {
  if (request == nullptr || done == nullptr) [[unlikely]] {
    if (done != nullptr) *done = 0;
    return Refuse("test", "the request or the done pointer is null");
  }
  const Ticket ticket = Ticket::FromRaw(request);
  if (ticket.done()) return ResultOf(Verdict{*done, size}.Done(ticket.done_size()));
  if (ticket.is_rare()) [[unlikely]] {
    return ResultOf(Station::TestRare(ticket, {*done, size}));
  }
  return ResultOf(ticket.request().comm.Test({*done, size}, ticket.request()));
}

}  // namespace weft::nccl
