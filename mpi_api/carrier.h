#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "mpi_api/btl_api.h"
#include "protocols/onesided/transport.h"

namespace weft::mpi {

// To Open MPI an endpoint is only a name, as a peer is to us.
using Endpoint = mca_btl_base_endpoint_t;
inline Endpoint* AsEndpoint(onesided::Peer& peer) { return reinterpret_cast<Endpoint*>(&peer); }
inline onesided::Peer& AsPeer(Endpoint* endpoint) {
  return *reinterpret_cast<onesided::Peer*>(endpoint);
}

// What this rank has started, of one kind.
class Tally {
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

// The transport as Open MPI drives it: its progress, what it holds back, and the end of a job that
// it has failed. Thread-safe, except where it says otherwise.
class Carrier : Pinned {
 public:
  Carrier(mca_btl_base_module_t& module, std::unique_ptr<onesided::Transport> transport, Log& log)
      : module_(module), transport_(std::move(transport)), log_(log) {}

  mca_btl_base_module_t* module() const { return &module_; }
  onesided::Transport& transport() const { return *transport_; }
  Log& log() const { return log_; }

  int Progress();
  // Unlike the interface, it also waits for the callbacks: osc/rdma spins on it until they have
  // run.
  int Flush(Endpoint* endpoint);

  // Counts a send, and says whether it is late in a burst. Such a send shares a packet with others,
  // and must be reported as unfinished: the caller then owes the Progress that sends it.
  bool NextSendWaits() { return burst_.fetch_add(1, std::memory_order_relaxed) >= kPromptSends; }

  // Not during any other call.
  int SetErrorHandler(mca_btl_base_module_error_cb_fn_t handler);
  // ob1 answers a failure by trying again, and osc/rdma by going on. So each one ends the job.
  [[noreturn, gnu::cold]] void EndJob(const absl::Status& cause) const;

  // Not during any other call. Open MPI has by then freed whatever its callbacks would touch.
  void Close();
  bool closed() const { return closed_; }

 private:
  static constexpr uint32_t kPromptSends = 8;

  // Gives nothing if another thread is at it.
  std::optional<size_t> TryProgress();

  mca_btl_base_module_t& module_;
  const std::unique_ptr<onesided::Transport> transport_;
  Log& log_;
  mca_btl_base_module_error_cb_fn_t error_handler_ = nullptr;
  bool closed_ = false;

  // One thread delivers at a time, which keeps messages in order. A callback may call for progress.
  std::recursive_mutex delivering_;
  // Guarded by it, as calls nest.
  int depth_ = 0;
  // Released after the callbacks of a round, for a flush that acquires it.
  std::atomic<uint64_t> rounds_ = 0;
  // Sends since the last poll. Only a hint, so relaxed.
  std::atomic<uint32_t> burst_ = 0;
};

}  // namespace weft::mpi
