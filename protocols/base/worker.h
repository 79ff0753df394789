#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "core/fork_detector.h"
#include "core/lock.h"
#include "fabric/gpu/cuda.h"
#include "protocols/base/close_budget.h"
#include "protocols/base/connection_manager.h"
#include "protocols/base/device_table.h"
#include "protocols/base/multi_rail_mr_cache.h"
#include "runtime/progress_thread.h"

namespace weft {

// One communicator rank's endpoints on one device, and everything that runs over them. Every API
// call comes through here and takes the one lock, so nothing below needs another. Thread-safe. Only
// closing, deregistering and FlushNow block, and they release the lock between polls.
class Worker : NonMovable {
 public:
  struct Config {
    const fabric::Library& library;
    const Device& device;
    const Settings& settings;
    Log& log;
    ProgressThread& progress_thread;
    const ProtocolSpec& protocol;
    // An extra rail, used while the device's own is down. May be null.
    const fabric::Nic* standby = nullptr;
    // Shared by all of the rank's workers.
    std::shared_ptr<CloseBudget> close_budget = std::make_shared<CloseBudget>();
    // Null unless GPUDirect is on.
    const fabric::Cuda* cuda = nullptr;
    uint32_t traffic_class = FI_TC_UNSPEC;
    // May be null.
    telemetry::MetricsExporter* exporter = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Worker>> Open(const Config& config);
  ~Worker();

  // A forked child shares the parent's sockets, and must leave them alone.
  bool in_forked_child() const { return fork_detector_.in_child(); }

  absl::StatusOr<Listener*> Listen(std::span<std::byte, control::kHandleSize> handle);
  // These return null until the connection is established.
  absl::StatusOr<Comm*> Connect(const control::ConnectHandle& handle);
  absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);
  // On return the provider holds none of the comm's buffers. Returns false if the peer is lost, or
  // has not acked the comm's completed sends within the time that an abort may take.
  [[nodiscard]] bool Close(Comm& comm);

  MultiRailMrCache& MrCacheFor(Comm::Direction direction) const;
  absl::StatusOr<MrHandle*> Register(Comm& comm, std::span<std::byte> bytes);
  absl::StatusOr<MrHandle*> RegisterOnGpu(Comm& comm, std::span<std::byte> bytes,
                                          std::optional<fabric::GpuMemoryAttr::DmaBuf> dma_buf);
  // If requests still use `mr_handle`, this stops `comm` and reclaims their buffers.
  absl::Status Deregister(Comm& comm, MrHandle* mr_handle);

  // Whether a request or a peer may still touch GPU memory. The caller must hold the lock.
  bool UsesGpuMemory() const ABSL_NO_THREAD_SAFETY_ANALYSIS;

  // Posts a send or a grouped receive. An MR handle may be null if the provider needs none.
  ResultCode PostGroup(Comm& comm, std::span<UserBuffer> group, void*& request_handle) noexcept;
  // The same for one buffer, with a fast path. `comm.TryPostFast` handles only the common case. It
  // returns a null handle for any other, including a buffer that IsValidBuffer would reject.
  template <typename FinalComm>
  [[gnu::always_inline]] ResultCode Post(FinalComm& comm, const UserBuffer& buffer,
                                         void*& request_handle) noexcept try {
    if (buffer.mr_handle != nullptr && buffer.mr_handle->Covers(buffer.bytes) && lock_.TryLock())
        [[likely]] {
      const LockGuard guard(lock_, std::adopt_lock);
      const RequestHandle posted = fast_post_enabled_ ? comm.TryPostFast(buffer) : RequestHandle();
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

  // Does not poll for a request that is already done, as on tcp a poll is a system call.
  template <typename FinalComm>
  [[gnu::always_inline]] ResultCode Test(FinalComm& comm, Request& request,
                                         TestOutput output) noexcept {
    if (!lock_.TryLock()) [[unlikely]] {
      return LockAndTest(output, request);
    }
    if (!comm.IsDone(request)) return PollAndTest(output, request);
    const ResultCode result = comm.FreeRequest(request, output);
    lock_.Unlock();
    return result;
  }

  // The same for a handle that `is_slow`.
  static ResultCode TestSlow(RequestHandle request_handle, TestOutput output) noexcept;

  // Makes received buffers visible to their GPU. Success with a null handle means that it is done.
  ResultCode PostFlush(Comm& comm, std::span<const UserBuffer> group,
                       void*& request_handle) noexcept;
  ResultCode TestFlush(FlushRequest& flush, TestOutput output) noexcept;
  // The same, but blocks for a round trip through each NIC.
  absl::Status FlushNow(const UserBuffer& buffer);

  // For a protocol without comms, which has its own API. Both run `work` under the lock.
  template <typename Work>
  [[gnu::always_inline]] auto RunLocked(Work work) {
    const LockGuard guard(lock_);
    if (!used_since_pass_) MarkUsed();
    return work();
  }
  template <typename Work>
  [[gnu::always_inline]] auto PollAndRun(Work work) {
    const LockGuard guard(lock_);
    if (!used_since_pass_) MarkUsed();
    PollOnce();
    return work();
  }
  // These three need the lock. The first makes the next poll fail the worker and close its rails.
  void FailOnNextPoll(const absl::Status& reason) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    pending_error_.Update(reason);
    next_slow_poll_ = 0;
  }
  Protocol& protocol() ABSL_NO_THREAD_SAFETY_ANALYSIS { return *protocol_; }
  ConnectionManager& connection_manager() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return *connection_manager_;
  }
  size_t primary_rails() const { return primary_rails_.size(); }
  absl::StatusOr<int> GpuOf(const std::byte* memory) const;
  // Polls while `busy` returns true, for at most the abort timeout. `busy` runs under the lock.
  void WaitWhile(absl::FunctionRef<bool()> busy);

  // Requests a delivery ack from each peer with new sends, without waiting for the reply.
  void RequestDeliveryAcks();
  // The same before a disconnect, which also covers records that peers need, such as kAccept.
  void RequestFinalAcks();
  // Waits for the requested acks, for at most the abort timeout.
  void AwaitAcksWithTimeout();
  // Waits until each peer has acked its sends or is lost, however long that takes.
  void AwaitDeliveries();
  // Logs the sends that lost peers never acked and, if `aborting`, the live peers that owe an ack.
  void ReportUndelivered(bool aborting);
  bool HasRequestsInFlight();
  // Returns false if the lock stays held, as by a thread that exits from a signal handler.
  bool IsResponsive();
  // Sends kDisconnect to the peers, and closes the rails.
  void Disconnect();

  struct IdleStatus {
    ProgressThread::Activity activity;
    // No listener, connect or comm is open, and no completed send awaits its delivery ack.
    bool unused;
  };
  // For the progress thread: polls, unless a caller holds the lock. Never waits for the lock.
  IdleStatus TryProgress();
  // The same, but polls an idle worker only rarely, however often other workers keep the progress
  // thread running.
  IdleStatus TryProgressIfDue(Instant now);
  // Takes no lock, which a closing worker may hold for seconds.
  bool failed() const { return failed_; }
  const std::shared_ptr<CloseBudget>& close_budget() const { return close_budget_; }

 private:
  Worker(const Config& config, fabric::Rails rails);

  static absl::StatusOr<std::unique_ptr<Worker>> OpenOn(std::span<const fabric::Nic* const> nics,
                                                        const Config& config);
  absl::Status Start(const Config& config);

  std::optional<telemetry::WorkerSample> TryCollectStats();

  ProgressThread::Activity ProgressInBackground() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool IsUnused() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // Returns true if anything completed.
  bool Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void PollOnce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollRail(fabric::Rail& rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Slow-path work, run every 32 polls: timers, event queues, and the idle standby rail's CQ.
  bool SlowPoll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void OnCqFailure(size_t rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // On the first call after a pass of the progress thread: wakes that thread, and enables the fast
  // path.
  void MarkUsed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Has the signature of Comm::Send and Comm::Receive, so that they can tail-call it.
  static ResultCode PostSlow(Comm& comm, std::byte* data, size_t size, int tag, MrHandle* mr_handle,
                             void*& request_handle) noexcept;
  RequestHandle StartTiming(Comm& comm, RequestHandle request_handle, Instant start)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool IsValidBuffer(const UserBuffer& buffer, const MultiRailMrCache& cache) const;
  absl::Status InvalidBufferError(const UserBuffer& buffer, MultiRailMrCache& cache) const;
  absl::StatusOr<MrHandle*> AddMrHandle(absl::StatusOr<std::unique_ptr<MrHandle>> created);
  bool flushes_by_reading() const {
    return cuda_ != nullptr && !settings_.gdr_flush_disable && !settings_.cuda_flush_enable;
  }
  ResultCode TestTimed(Request& request, TestOutput output) noexcept;
  ResultCode LockAndTest(TestOutput output, Request& request) noexcept;
  ResultCode PollAndTest(TestOutput output, Request& request) noexcept ABSL_UNLOCK_FUNCTION(lock_);
  absl::StatusOr<Comm*> OnConnectResult(absl::StatusOr<Comm*> comm)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // Polls until `deadline` returns nothing. Gives up, and returns false, once the time that it
  // returns has passed or the rank's close budget is spent. A spent budget still allows `min_wait`.
  bool PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline, Duration min_wait = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Called between the polls of a wait. Unless something completed, it waits without the lock.
  void BackOff(bool completed, Backoff& backoff) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void ReclaimBuffers(const Comm& comm, absl::FunctionRef<bool()> still_posted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void SendDisconnect(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Fail(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void CloseRails(const absl::Status& failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void CloseEndpoints() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  SpinLock lock_;
  bool used_since_pass_ ABSL_GUARDED_BY(lock_) = false;
  // MarkUsed has run since the progress thread's last pass, and no latency sample is due.
  bool fast_post_enabled_ ABSL_GUARDED_BY(lock_) = false;
  uint64_t polls_ = 0;
  size_t deferred_count_ = 0;
  uint64_t next_slow_poll_ ABSL_GUARDED_BY(lock_) = 0;
  Instant standby_due_ ABSL_GUARDED_BY(lock_);
  Instant standby_busy_until_ ABSL_GUARDED_BY(lock_);
  Instant events_due_ ABSL_GUARDED_BY(lock_);
  uint64_t polls_at_last_pass_ ABSL_GUARDED_BY(lock_) = 0;
  Instant idle_since_ ABSL_GUARDED_BY(lock_);
  Instant next_idle_poll_ ABSL_GUARDED_BY(lock_);
  // Set once the rails have been closed.
  absl::Status failure_ ABSL_GUARDED_BY(lock_);
  std::atomic<bool> failed_ = false;
  absl::Status pending_error_ ABSL_GUARDED_BY(lock_);
  size_t open_comms_ ABSL_GUARDED_BY(lock_) = 0;

  const ForkDetector fork_detector_;
  const std::string device_name_;
  const size_t max_message_size_;
  const size_t max_group_size_;
  const Settings& settings_;
  const fabric::Cuda* const cuda_;
  Log& log_;
  ProgressThread& progress_thread_;
  const std::shared_ptr<CloseBudget> close_budget_;

  // Each of these refers to those above it, so the order matters.
  const fabric::Rails rails_;
  control::WorkerStats stats_;
  // All rails but the standby.
  const std::span<const std::unique_ptr<fabric::Rail>> primary_rails_;
  // One for sending and one for receiving, or one for both.
  std::vector<std::unique_ptr<MultiRailMrCache>> mr_caches_;
  absl::flat_hash_set<std::unique_ptr<MrHandle>> mr_handles_ ABSL_GUARDED_BY(lock_);
  GdrFlusher flusher_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<control::ControlPlane> control_plane_ ABSL_PT_GUARDED_BY(lock_);
  std::optional<WorkerResources> resources_;
  std::unique_ptr<Protocol> protocol_ ABSL_PT_GUARDED_BY(lock_);
  std::unique_ptr<ConnectionManager> connection_manager_ ABSL_PT_GUARDED_BY(lock_);
};

}  // namespace weft
