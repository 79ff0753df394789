#pragma once

#include <string>

#include "core/freelist.h"
#include "mpi_api/proc_table.h"

// Open MPI leaves this type to the component, and copies its first bytes, the rkey, to peers.
// NOLINTNEXTLINE(readability-identifier-naming)
struct mca_btl_base_registration_handle_t {
  weft::onesided::Rkey rkey;
  weft::onesided::Region* region;
};

namespace weft::mpi {

// The BTL's registration, RDMA and atomic functions, with Open MPI's arguments and results. Every
// accepted operation ends with its callback. Thread-safe.
class BtlRdma : NonMovable {
 public:
  using Handle = mca_btl_base_registration_handle_t;
  using CompletionFn = mca_btl_base_rdma_completion_fn_t;
  // Open MPI's completion callback for an operation, and its arguments.
  struct Completion {
    CompletionFn callback;
    void* context;
    void* data;
    Handle* local_handle;
  };

  BtlRdma(BtlModule& btl, ProcTable& procs, Freelist<Completion> completions)
      : btl_(btl), procs_(procs), completions_(std::move(completions)) {}

  Handle* Register(Endpoint* endpoint, void* base, size_t size, uint32_t flags);
  int Deregister(Handle* handle);

  int Put(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
          Handle* remote_handle, size_t size, int flags, int order, CompletionFn callback,
          void* context, void* data);
  int Get(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
          Handle* remote_handle, size_t size, int flags, int order, CompletionFn callback,
          void* context, void* data);
  int AtomicOp(Endpoint* endpoint, uint64_t remote, Handle* remote_handle,
               mca_btl_base_atomic_op_t operation, uint64_t operand, int flags, int order,
               CompletionFn callback, void* context, void* data);
  int AtomicFetchOp(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                    Handle* remote_handle, mca_btl_base_atomic_op_t operation, uint64_t operand,
                    int flags, int order, CompletionFn callback, void* context, void* data);
  int CompareAndSwap(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                     Handle* remote_handle, uint64_t expected, uint64_t operand, int flags,
                     int order, CompletionFn callback, void* context, void* data);

  std::string DescribeTraffic() const;

 private:
  struct OpArgs {
    onesided::Peer& peer;
    std::span<std::byte> local;
    uint64_t remote;
    const Handle* remote_handle;
    Completion completion;
  };
  using PostFn = absl::FunctionRef<absl::StatusOr<onesided::Outcome>(
      onesided::Local, onesided::Remote, const onesided::Callback&)>;

  static void OnComplete(const onesided::Callback::Args& result);

  int Start(const OpArgs& args, PostFn post);
  int StartAtomic(OpArgs args, onesided::Atomic atomic, int flags);
  int ApplyLocalAtomic(const OpArgs& args, const onesided::Atomic& atomic);
  void Complete(const Completion& completion, onesided::Peer& peer, std::byte* local) const;
  [[noreturn]] void Fail(const onesided::Peer& peer, const absl::Status& cause);

  BtlModule& btl_;
  ProcTable& procs_;
  Freelist<Completion> completions_;
  TrafficCounter puts_;
  TrafficCounter gets_;
  TrafficCounter atomics_;
};

}  // namespace weft::mpi
