#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nccl_api/gin/all_gather.h"
#include "nccl_api/gin/request_table.h"

namespace weft::gin {

// One rank's part of a window.
struct WindowMemory {
  std::span<std::byte> bytes;
  std::optional<onesided::GpuMemory> on_gpu;
  // Any window may hold signals. If this is set, registration fails unless it supports atomics.
  bool holds_signals = false;
};

// One rank's view of a fixed group of ranks on one device: NCCL's collComm. Thread-safe. No other
// operation is allowed until Connect has succeeded.
//
// Connect, AddContexts and Register are collective: they block until all ranks have called them, in
// the same order. The last two accept a local error as their argument, and then fail on all ranks.
class Team : NonMovable {
 public:
  static absl::StatusOr<std::unique_ptr<Team>> Open(const std::shared_ptr<Runtime>& runtime,
                                                    int device, int traffic_class);
  // Waits briefly for unfinished requests, but not for the other ranks to close.
  ~Team();

  const onesided::WorkerAddress& address() const { return transport_->worker_address(); }

  absl::Status Connect(std::span<const onesided::WorkerAddress> addresses, int rank);
  // All contexts share one transport, so their ordering is stronger than NCCL requires.
  absl::Status AddContexts(const absl::StatusOr<int>& count, int traffic_class);
  // Undoes one AddContexts, on this rank only. NCCL then frees source buffers before it deregisters
  // them, so this waits 2 s for earlier requests. A timeout in the last release aborts the team.
  void ReleaseContexts();
  absl::Status CheckContext(int index) const;

  absl::StatusOr<WindowId> Register(const absl::StatusOr<WindowMemory>& memory);
  // Not collective. Aborts the team if requests that use the window do not complete within 2 s.
  absl::Status Deregister(WindowId id);

  absl::StatusOr<RequestId> Start(const Transfer& transfer);
  std::optional<RequestId> StartFlush();
  absl::StatusOr<TestResult> Test(RequestId id);
  void Progress();
  // True once a request has failed or a rank is lost.
  bool failed();

 private:
  Team(const Settings& settings, Log& log, int traffic_class)
      : settings_(settings), log_(log), traffic_class_(traffic_class) {}

  absl::StatusOr<AllGather::Contributions> RunAllGather(
      CollectiveOp op, const absl::StatusOr<std::string>& contribution);
  absl::StatusOr<onesided::Region*> RegisterLocal(const WindowMemory& memory);
  void AbortTransport() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void OnPeerLost(const onesided::Peer& peer, const absl::Status& reason);

  const Settings& settings_;
  Log& log_;
  const int traffic_class_;
  std::unique_ptr<onesided::Transport> transport_;
  // Indexed by rank. Constant after Connect.
  std::vector<onesided::Peer*> peers_;
  std::atomic<int> context_count_ = 0;
  std::atomic<int> context_refs_ = 0;
  std::atomic<bool> peer_lost_ = false;

  Mutex all_gather_mutex_ ABSL_ACQUIRED_BEFORE(lock_);
  // Also held whenever the transport may run a callback.
  SpinLock lock_;
  WindowTable windows_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<AllGather> all_gather_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<RequestTable> requests_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weft::gin
