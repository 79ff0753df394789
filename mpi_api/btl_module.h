#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "mpi_api/btl_api.h"
#include "runtime/transport.h"

namespace weft::mpi {

// An endpoint is opaque to Open MPI, so it is just the peer's pointer.
using Endpoint = mca_btl_base_endpoint_t;
inline Endpoint* AsEndpoint(onesided::Peer& peer) { return reinterpret_cast<Endpoint*>(&peer); }
inline onesided::Peer& AsPeer(Endpoint* endpoint) {
  return *reinterpret_cast<onesided::Peer*>(endpoint);
}

// Counts the operations of one kind that this rank has started, and their bytes.
class TrafficCounter {
 public:
  void Add(size_t bytes) {
    count_.fetch_add(1, std::memory_order_relaxed);
    bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }
  std::string Describe(std::string_view kind) const;

 private:
  std::atomic<uint64_t> count_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
};

// Owns the transport, and implements the BTL's progress, flush, send batching and fatal errors.
// Thread-safe, except where noted.
class BtlModule : NonMovable {
 public:
  BtlModule(mca_btl_base_module_t& module, std::unique_ptr<onesided::Transport> transport, Log& log)
      : module_(module), transport_(std::move(transport)), log_(log) {}

  mca_btl_base_module_t* module() const { return &module_; }
  onesided::Transport& transport() const { return *transport_; }
  Log& log() const { return log_; }

  int Progress();
  // Also waits for the completion callbacks, which btl_flush does not require: osc/rdma spins on
  // the flush until they have run.
  int Flush(Endpoint* endpoint);

  // Counts a send, and returns true if it is late in a burst. Such a send is batched with others,
  // and must be reported as incomplete, so that Open MPI calls the Progress that transmits it.
  bool ShouldBatchNextSend() {
    return sends_since_poll_.fetch_add(1, std::memory_order_relaxed) >= kMaxUnbatchedSends;
  }

  // Must not run concurrently with any other call.
  int SetErrorHandler(mca_btl_base_module_error_cb_fn_t handler);
  // Every failure aborts the job, since ob1 would retry it and osc/rdma would ignore it.
  [[noreturn, gnu::cold]] void AbortJob(const absl::Status& cause) const;

  // Must not run concurrently with any other call. Open MPI has by then freed whatever its
  // callbacks would touch, so they are skipped.
  void Close();
  bool closed() const { return closed_; }

 private:
  static constexpr uint32_t kMaxUnbatchedSends = 8;

  // Returns nullopt if another thread is making progress.
  std::optional<size_t> TryProgress();

  mca_btl_base_module_t& module_;
  const std::unique_ptr<onesided::Transport> transport_;
  Log& log_;
  mca_btl_base_module_error_cb_fn_t error_handler_ = nullptr;
  bool closed_ = false;

  // Serializes delivery, to keep messages in order. Recursive, as a callback may call Progress.
  std::recursive_mutex progress_mutex_;
  // The nesting depth of TryProgress. Guarded by `progress_mutex_`.
  int progress_depth_ = 0;
  // Incremented with release order after a round's callbacks have run. Flush acquires it.
  std::atomic<uint64_t> progress_rounds_ = 0;
  // Only a hint, so accesses are relaxed.
  std::atomic<uint32_t> sends_since_poll_ = 0;
};

}  // namespace weft::mpi
