#pragma once

#include <string>

#include "core/freelist.h"
#include "mpi_api/directory.h"

// Open MPI leaves this type to the component, and copies its first bytes, the rkey, to peers.
// NOLINTNEXTLINE(readability-identifier-naming)
struct mca_btl_base_registration_handle_t {
  weft::onesided::Key key;
  weft::onesided::Region* region;
};

namespace weft::mpi {

// The BTL's registration, RDMA and atomic functions, with Open MPI's arguments and results. Every
// accepted operation ends with its callback. Thread-safe.
class Accesses : Pinned {
 public:
  using Handle = mca_btl_base_registration_handle_t;
  using OnEnd = mca_btl_base_rdma_completion_fn_t;
  // Open MPI's completion callback for an operation, and its arguments.
  struct Completion {
    OnEnd callback;
    void* context;
    void* data;
    Handle* local_handle;
  };

  Accesses(Carrier& carrier, Directory& directory, Freelist<Completion> completions)
      : carrier_(carrier), directory_(directory), completions_(std::move(completions)) {}

  Handle* Register(Endpoint* endpoint, void* base, size_t size, uint32_t flags);
  int Deregister(Handle* handle);

  int Put(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
          Handle* remote_handle, size_t size, int flags, int order, OnEnd callback, void* context,
          void* data);
  int Get(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
          Handle* remote_handle, size_t size, int flags, int order, OnEnd callback, void* context,
          void* data);
  int Apply(Endpoint* endpoint, uint64_t remote, Handle* remote_handle,
            mca_btl_base_atomic_op_t operation, uint64_t operand, int flags, int order,
            OnEnd callback, void* context, void* data);
  int FetchAndApply(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                    Handle* remote_handle, mca_btl_base_atomic_op_t operation, uint64_t operand,
                    int flags, int order, OnEnd callback, void* context, void* data);
  int CompareAndSwap(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                     Handle* remote_handle, uint64_t expected, uint64_t operand, int flags,
                     int order, OnEnd callback, void* context, void* data);

  std::string DescribeTraffic() const;

 private:
  struct Order {
    onesided::Peer& peer;
    std::span<std::byte> local;
    uint64_t remote;
    const Handle* remote_handle;
    Completion completion;
  };
  using Post = absl::FunctionRef<absl::StatusOr<onesided::Outcome>(
      onesided::Local, onesided::Remote, const onesided::Callback&)>;

  static void OnOver(const onesided::Callback::Report& report);

  int Start(const Order& order, Post post);
  int StartAtomic(Order order, onesided::Atomic atomic, int flags);
  int ApplyHere(const Order& order, const onesided::Atomic& atomic);
  void Complete(const Completion& completion, onesided::Peer& peer, std::byte* local) const;
  [[noreturn]] void Fail(const onesided::Peer& peer, const absl::Status& cause);

  Carrier& carrier_;
  Directory& directory_;
  Freelist<Completion> completions_;
  Tally puts_;
  Tally gets_;
  Tally atomics_;
};

}  // namespace weft::mpi
