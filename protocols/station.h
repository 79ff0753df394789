#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "core/fork_mark.h"
#include "core/lock.h"
#include "fabric/cuda.h"
#include "protocols/devices.h"
#include "protocols/handshake.h"
#include "protocols/keeper.h"
#include "protocols/patience.h"
#include "protocols/registry.h"

namespace weft {

// One communicator rank's endpoints on one device, and everything that runs over them. Every API
// call comes through here and takes the one lock, so nothing below needs another. Thread-safe. Only
// closing, deregistering and FlushNow block, and they release the lock between polls.
class Station : Pinned {
 public:
  struct Needs {
    const fabric::Library& library;
    const Device& device;
    const Settings& settings;
    Log& log;
    Keeper& keeper;
    const ProtocolSpec& protocol;
    // An extra rail, used while the device's own is down. May be null.
    const fabric::Nic* standby = nullptr;
    // Shared by all of the rank's workers.
    std::shared_ptr<Patience> patience = std::make_shared<Patience>();
    // Null unless GPUDirect is on.
    const fabric::Cuda* cuda = nullptr;
    uint32_t traffic_class = FI_TC_UNSPEC;
    // May be null.
    telemetry::Reporter* reporter = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Station>> Open(const Needs& needs);
  ~Station();

  // A forked child shares the parent's sockets, and must leave them alone.
  bool inherited() const { return fork_mark_.inherited(); }

  absl::StatusOr<Listener*> Listen(std::span<std::byte, link::kHandleSize> handle);
  // These return null until the connection is established.
  absl::StatusOr<Comm*> Connect(const link::Handle& handle);
  absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);
  // On return the provider holds none of the comm's buffers. Returns false if the peer is lost, or
  // has not acked the comm's completed sends within the time that an abort may take.
  [[nodiscard]] bool Close(Comm& comm);

  Registry& RegistryFor(Comm::Direction direction) const;
  absl::StatusOr<Registration*> Register(Comm& comm, std::span<std::byte> bytes);
  absl::StatusOr<Registration*> RegisterOnGpu(Comm& comm, std::span<std::byte> bytes,
                                              std::optional<fabric::OnGpu::DmaBuf> dma_buf);
  // If requests still use `mr_handle`, this stops `comm` and reclaims their buffers.
  absl::Status Deregister(Comm& comm, Registration* registration);

  // Whether a request or a peer may still touch GPU memory. The caller must hold the lock.
  bool UsesGpuMemory() const ABSL_NO_THREAD_SAFETY_ANALYSIS;

  // Posts a send or a grouped receive. An MR handle may be null if the provider needs none.
  Blame PostGroup(Comm& comm, std::span<Message> group, void*& ticket) noexcept;
  // The same for one buffer, with a fast path. `comm.TryPostFast` handles only the common case. It
  // returns a null handle for any other, including a buffer that IsValidBuffer would reject.
  template <typename FinalComm>
  [[gnu::always_inline]] Blame Post(FinalComm& comm, const Message& message, void*& ticket) noexcept
      try {
    if (message.registration != nullptr && message.registration->Covers(message.bytes) &&
        lock_.TryLock()) [[likely]] {
      const Guard guard(lock_, std::adopt_lock);
      const Ticket posted = may_post_at_once_ ? comm.PostAtOnce(message) : Ticket();
      ticket = posted.raw();
      if (posted) [[likely]] {
        return Blame::kNone;
      }
    }
    return PostSlowly(comm, message.bytes.data(), message.bytes.size(), message.tag,
                      message.registration, ticket);
  } catch (const std::exception& error) {
    ticket = nullptr;
    return Survive(error);
  }

  // Does not poll for a request that is already done, as on tcp a poll is a system call.
  template <typename FinalComm>
  [[gnu::always_inline]] Blame Test(FinalComm& comm, Request& request, Verdict verdict) noexcept {
    if (!lock_.TryLock()) [[unlikely]] {
      return LockAndTest(verdict, request);
    }
    if (!comm.IsDone(request)) return PollAndTest(verdict, request);
    const Blame none = comm.Recycle(request, verdict);
    lock_.Unlock();
    return none;
  }

  // The same for a handle that `is_slow`.
  static Blame TestRare(Ticket ticket, Verdict verdict) noexcept;

  // Makes received buffers visible to their GPU. Success with a null handle means that it is done.
  Blame PostFlush(Comm& comm, std::span<const Message> group, void*& ticket) noexcept;
  Blame TestFlush(Flush& flush, Verdict verdict) noexcept;
  // The same, but blocks for a round trip through each NIC.
  absl::Status FlushNow(const Message& buffer);

  // For a protocol without comms, which has its own API. Both run `work` under the lock.
  template <typename Work>
  [[gnu::always_inline]] auto Run(Work work) {
    const Guard guard(lock_);
    if (!used_since_round_) NoteUse();
    return work();
  }
  template <typename Work>
  [[gnu::always_inline]] auto PollAndRun(Work work) {
    const Guard guard(lock_);
    if (!used_since_round_) NoteUse();
    PollOnce();
    return work();
  }
  // These three need the lock. The first makes the next poll fail the worker and close its rails.
  void FailSoon(const absl::Status& reason) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    doom_.Update(reason);
    next_glance_ = 0;
  }
  Protocol& protocol() ABSL_NO_THREAD_SAFETY_ANALYSIS { return *protocol_; }
  Handshake& handshake() ABSL_NO_THREAD_SAFETY_ANALYSIS { return *handshake_; }
  size_t own_rails() const { return own_rails_.size(); }
  absl::StatusOr<int> GpuOf(const std::byte* memory) const;
  // Polls while `busy` returns true, for at most the abort timeout. `busy` runs under the lock.
  void Linger(absl::FunctionRef<bool()> busy);

  // Requests a delivery ack from each peer with new sends, without waiting for the reply.
  void SeekConfirmations();
  // The same before a disconnect, which also covers records that peers need, such as kAccept.
  void SeekLastConfirmations();
  // Waits for the requested acks, for at most the abort timeout.
  void AwaitConfirmations();
  // Waits until each peer has acked its sends or is lost, however long that takes.
  void AwaitDeliveries();
  // Logs the sends that lost peers never acked and, if `aborting`, the live peers that owe an ack.
  void ReportUndelivered(bool aborting);
  bool HasRequestsInFlight();
  // Returns false if the lock stays held, as by a thread that exits from a signal handler.
  bool Responsive();
  // Sends kDisconnect to the peers, and closes the rails.
  void TakeLeave();

  struct Condition {
    Keeper::Finding finding;
    // No listener, connect or comm is open, and no completed send awaits its delivery ack.
    bool unused;
  };
  // For the progress thread: polls, unless a caller holds the lock. Never waits for the lock.
  Condition Tend();
  // The same, but polls an idle worker only rarely, however often other workers keep the progress
  // thread running.
  Condition TendIfDue(Instant now);
  // Takes no lock, which a closing worker may hold for seconds.
  bool failed() const { return failed_; }
  const std::shared_ptr<Patience>& patience() const { return patience_; }

 private:
  Station(const Needs& needs, fabric::Rails rails);

  static absl::StatusOr<std::unique_ptr<Station>> OpenOn(std::span<const fabric::Nic* const> nics,
                                                         const Needs& needs);
  absl::Status Start(const Needs& needs);

  std::optional<telemetry::Reading> TryRead();

  Keeper::Finding StandInForCaller() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool Unused() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // Returns true if anything completed.
  bool Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void PollOnce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollRail(fabric::Rail& rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Slow-path work, run every 32 polls: timers, event queues, and the idle standby rail's CQ.
  bool Glance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollEverything() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void OnQueueFailure(size_t rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // On the first call after a pass of the progress thread: wakes that thread, and enables the fast
  // path.
  void NoteUse() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Has the signature of Comm::Send and Comm::Receive, so that they can tail-call it.
  static Blame PostSlowly(Comm& comm, std::byte* data, size_t size, int tag,
                          Registration* registration, void*& ticket) noexcept;
  Ticket StartTiming(Comm& comm, Ticket ticket, Instant start) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool Fits(const Message& message, const Registry& registry) const;
  absl::Status Misfit(const Message& message, Registry& registry) const;
  absl::StatusOr<Registration*> Adopt(absl::StatusOr<std::unique_ptr<Registration>> made);
  bool flushes_by_reading() const {
    return cuda_ != nullptr && !settings_.gdr_flush_disable && !settings_.cuda_flush_enable;
  }
  Blame TestTimed(Request& request, Verdict verdict) noexcept;
  Blame LockAndTest(Verdict verdict, Request& request) noexcept;
  Blame PollAndTest(Verdict verdict, Request& request) noexcept ABSL_UNLOCK_FUNCTION(lock_);
  absl::StatusOr<Comm*> HandOut(absl::StatusOr<Comm*> comm) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // Polls until `deadline` returns nothing. Gives up, and returns false, once the time that it
  // returns has passed or the rank's close budget is spent. A spent budget still allows `min_wait`.
  bool PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline, Duration least = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Called between the polls of a wait. Unless something completed, it waits without the lock.
  void Pause(bool completed, Backoff& backoff) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void TakeBuffersBack(const Comm& comm, absl::FunctionRef<bool()> still_lent)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void SayGoodbye(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Fail(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void ShutRails(const absl::Status& failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void CloseEndpoints() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  PollingLock lock_;
  bool used_since_round_ ABSL_GUARDED_BY(lock_) = false;
  // MarkUsed has run since the progress thread's last pass, and no latency sample is due.
  bool may_post_at_once_ ABSL_GUARDED_BY(lock_) = false;
  uint64_t polls_ = 0;
  size_t put_off_ = 0;
  uint64_t next_glance_ ABSL_GUARDED_BY(lock_) = 0;
  Instant standby_due_ ABSL_GUARDED_BY(lock_);
  Instant standby_busy_until_ ABSL_GUARDED_BY(lock_);
  Instant events_due_ ABSL_GUARDED_BY(lock_);
  uint64_t polls_at_last_round_ ABSL_GUARDED_BY(lock_) = 0;
  Instant quiet_since_ ABSL_GUARDED_BY(lock_);
  Instant rests_until_ ABSL_GUARDED_BY(lock_);
  // Set once the rails have been closed.
  absl::Status failure_ ABSL_GUARDED_BY(lock_);
  std::atomic<bool> failed_ = false;
  absl::Status doom_ ABSL_GUARDED_BY(lock_);
  size_t open_comms_ ABSL_GUARDED_BY(lock_) = 0;

  const ForkMark fork_mark_;
  const std::string device_name_;
  const size_t largest_message_;
  const size_t largest_group_;
  const Settings& settings_;
  const fabric::Cuda* const cuda_;
  Log& log_;
  Keeper& keeper_;
  const std::shared_ptr<Patience> patience_;

  // Each of these refers to those above it, so the order matters.
  const fabric::Rails rails_;
  link::Meter meter_;
  // All rails but the standby.
  const std::span<const std::unique_ptr<fabric::Rail>> own_rails_;
  // One for sending and one for receiving, or one for both.
  std::vector<std::unique_ptr<Registry>> registries_;
  absl::flat_hash_set<std::unique_ptr<Registration>> registrations_ ABSL_GUARDED_BY(lock_);
  Flusher flusher_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<link::Link> link_ ABSL_PT_GUARDED_BY(lock_);
  std::optional<Facilities> facilities_;
  std::unique_ptr<Protocol> protocol_ ABSL_PT_GUARDED_BY(lock_);
  std::unique_ptr<Handshake> handshake_ ABSL_PT_GUARDED_BY(lock_);
};

}  // namespace weft
