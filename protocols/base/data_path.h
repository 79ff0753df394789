#pragma once

#include <exception>
#include <mutex>
#include <span>

#include "protocols/base/comm.h"

// NCCL's isend, irecv, iflush and test, as far as they are the same for every protocol. Each call
// validates its arguments, takes the worker's lock once, and polls if it has to. Failures are
// logged before they are returned. Thread-safe.

namespace weft::data_path {

// Posts a send or a grouped receive. An MR handle may be null if the provider needs none.
ResultCode PostGroup(Comm& comm, std::span<UserBuffer> group, void*& request_handle) noexcept;
// The same for one buffer. It has the signature of Comm::Send, so that Post can tail-call it.
ResultCode PostSlow(Comm& comm, std::byte* data, size_t size, int tag, MrHandle* mr_handle,
                    void*& request_handle) noexcept;

// The same with a fast path. `comm.TryPostFast` handles only the common case. It returns a null
// handle for any other, including a buffer that MrTable::IsValid would reject.
template <typename FinalComm>
[[gnu::always_inline]] inline ResultCode Post(FinalComm& comm, const UserBuffer& buffer,
                                              void*& request_handle) noexcept try {
  ProgressEngine& engine = comm.engine();
  if (buffer.mr_handle != nullptr && buffer.mr_handle->Covers(buffer.bytes) && engine.TryLock())
      [[likely]] {
    const LockGuard guard(engine, std::adopt_lock);
    const RequestHandle posted =
        engine.fast_post_enabled() ? comm.TryPostFast(buffer) : RequestHandle();
    request_handle = posted.raw();
    if (posted) [[likely]] {
      return ResultCode::kSuccess;
    }
  }
  return PostSlow(comm, buffer.bytes.data(), buffer.bytes.size(), buffer.tag, buffer.mr_handle,
                  request_handle);
} catch (const std::exception& error) {
  request_handle = nullptr;
  return ResultFromException(error);
}

// The slow halves of Test.
ResultCode LockAndTest(ProgressEngine& engine, TestOutput output, Request& request) noexcept;
ResultCode PollAndTest(ProgressEngine& engine, TestOutput output, Request& request) noexcept
    ABSL_UNLOCK_FUNCTION(engine);

// Does not poll for a request that is already done, as on tcp a poll is a system call.
template <typename FinalComm>
[[gnu::always_inline]] inline ResultCode Test(FinalComm& comm, Request& request,
                                              TestOutput output) noexcept {
  ProgressEngine& engine = comm.engine();
  if (!engine.TryLock()) [[unlikely]] {
    return LockAndTest(engine, output, request);
  }
  if (!comm.IsDone(request)) return PollAndTest(engine, output, request);
  const ResultCode result = comm.FreeRequest(request, output);
  engine.Unlock();
  return result;
}
// The same for a handle that `is_slow`.
ResultCode TestSlow(RequestHandle request_handle, TestOutput output) noexcept;

// Makes received buffers visible to their GPU. Success with a null handle means that it is done.
ResultCode PostFlush(Comm& comm, std::span<const UserBuffer> group, void*& request_handle) noexcept;
// The same, but blocks for a round trip through each NIC.
absl::Status FlushNow(const WorkerResources& resources, const UserBuffer& buffer);

}  // namespace weft::data_path
