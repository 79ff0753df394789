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

// One communicator rank's presence on one device: its rails, and all that runs over them. Every
// call from outside comes through here and takes the one lock, so nothing below needs another.
// Thread-safe. Only closing and deregistering can wait, and they let go of the lock while they do.
class Station : Pinned {
 public:
  struct Needs {
    const fabric::Library& library;
    const Device& device;
    const Settings& settings;
    Log& log;
    Keeper& keeper;
    const ProtocolSpec& protocol;
    // A further rail, for when the device's own is out. May be null.
    const fabric::Nic* standby = nullptr;
    // Shared by all of the rank's stations.
    std::shared_ptr<Patience> patience = std::make_shared<Patience>();
    // Null unless GPU memory is on offer.
    const fabric::Cuda* cuda = nullptr;
    uint32_t traffic_class = FI_TC_UNSPEC;
    // May be null.
    telemetry::Reporter* reporter = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<Station>> Open(const Needs& needs);
  ~Station();

  // In a forked child, which shares the parent's sockets and must leave them alone.
  bool inherited() const { return fork_mark_.inherited(); }

  absl::StatusOr<Listener*> Listen(std::span<std::byte, link::kHandleSize> handle);
  // These give null until the connection is made.
  absl::StatusOr<Comm*> Connect(const link::Handle& handle);
  absl::StatusOr<Comm*> Accept(Listener& listener);
  void Close(Listener& listener);
  // On return the provider holds none of the comm's buffers. False if its done sends are not
  // confirmed within the time that an abort may take.
  [[nodiscard]] bool Close(Comm& comm);

  Registry& RegistryFor(Comm::Direction direction) const;
  absl::StatusOr<Registration*> Register(Comm& comm, std::span<std::byte> bytes);
  absl::StatusOr<Registration*> RegisterOnGpu(Comm& comm, std::span<std::byte> bytes,
                                              std::optional<fabric::OnGpu::DmaBuf> dma_buf);
  // If requests still use the registration, this stops `comm` and takes their buffers back.
  absl::Status Deregister(Comm& comm, Registration* registration);

  // Whether a request may still touch any. For the station's own parts, which run under its lock.
  bool UsesGpuMemory() const ABSL_NO_THREAD_SAFETY_ANALYSIS;

  // A send, or a receive of any number of buffers. A registration may be null where the provider
  // needs none.
  Blame PostGroup(Comm& comm, std::span<Message> group, void*& ticket) noexcept;
  // The same for one buffer. `comm.PostAtOnce` is the common case of Submit: it gives no ticket
  // for any other, and refuses what only Fits would notice.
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

  // On tcp a poll is a system call, so a finished request gets none.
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

  // The same for a ticket that `is_rare`.
  static Blame TestRare(Ticket ticket, Verdict verdict) noexcept;

  // Makes received buffers visible to their GPU. Without a ticket or blame, that is done.
  Blame PostFlush(Comm& comm, std::span<const Message> group, void*& ticket) noexcept;
  Blame TestFlush(Flush& flush, Verdict verdict) noexcept;
  // The same, at once. It takes a round trip through each NIC.
  absl::Status FlushNow(const Message& buffer);

  // For a protocol without comms, which has calls of its own. Both run `work` under the lock.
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
  // These three may be used only under the lock. The first has the next poll close the rails.
  void FailSoon(const absl::Status& reason) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    doom_.Update(reason);
    next_glance_ = 0;
  }
  Protocol& protocol() ABSL_NO_THREAD_SAFETY_ANALYSIS { return *protocol_; }
  Handshake& handshake() ABSL_NO_THREAD_SAFETY_ANALYSIS { return *handshake_; }
  size_t own_rails() const { return own_rails_.size(); }
  absl::StatusOr<int> GpuOf(const std::byte* memory) const;
  // Polls while `busy`, which runs under the lock, for as long as closing may take.
  void Linger(absl::FunctionRef<bool()> busy);

  // Asks each peer to confirm what was sent to it, without waiting for the answer.
  void SeekConfirmations();
  // The same, for all that peers need of a rank that is about to leave.
  void SeekLastConfirmations();
  // Waits for those answers, for as long as an abort may.
  void AwaitConfirmations();
  // Waits on, until each peer has confirmed its sends or is lost.
  void AwaitDeliveries();
  // Says which sends the peers that are lost have never confirmed, and in an abort the others too.
  void ReportUndelivered(bool aborting);
  bool HasRequestsInFlight();
  // False if the lock stays taken, as by a thread that was interrupted to exit.
  bool Responsive();
  // Tells the peers that this station is going, and closes its rails.
  void TakeLeave();

  struct Condition {
    Keeper::Finding finding;
    // No listener, connect or comm is open, and no done send is on its way.
    bool unused;
  };
  // The keeper's visit: makes progress, unless a caller is inside. Never waits.
  Condition Tend();
  // The same, except that a quiet station is polled about as rarely as if it were the only one,
  // however often the keeper comes by for the others.
  Condition TendIfDue(Instant now);
  // Takes no lock, which a station that is closing may hold for seconds.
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

  // True if anything completed.
  bool Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void PollOnce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollRail(fabric::Rail& rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // What is too dear for every poll: the clock, and a standby that is not in use.
  bool Glance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool PollEverything() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void OnQueueFailure(size_t rail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void NoteUse() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Takes what Comm::Send and Comm::Receive take, so that they can jump here.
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

  // Polls for as long as `deadline` gives a time that is still ahead, and the rank has patience;
  // without any, for at most `least`. False if it had to give up.
  bool PollWhile(absl::FunctionRef<std::optional<Instant>()> deadline, Duration least = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Between two polls of a wait.
  void Pause(bool completed, Backoff& backoff) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void TakeBuffersBack(const Comm& comm, absl::FunctionRef<bool()> still_lent)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void SayGoodbye(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void Fail(const absl::Status& reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void ShutRails(const absl::Status& failure) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void CloseEndpoints() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  PollingLock lock_;
  bool used_since_round_ ABSL_GUARDED_BY(lock_) = false;
  // The keeper knows of the caller, and no message is to be timed.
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
  // Set once the rails have been shut.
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

  // Each of these borrows from those above it.
  const fabric::Rails rails_;
  link::Meter meter_;
  // All but the standby.
  const std::span<const std::unique_ptr<fabric::Rail>> own_rails_;
  // For sending and for receiving, or one for both.
  std::vector<std::unique_ptr<Registry>> registries_;
  absl::flat_hash_set<std::unique_ptr<Registration>> registrations_ ABSL_GUARDED_BY(lock_);
  Flusher flusher_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<link::Link> link_ ABSL_PT_GUARDED_BY(lock_);
  std::optional<Facilities> facilities_;
  std::unique_ptr<Protocol> protocol_ ABSL_PT_GUARDED_BY(lock_);
  std::unique_ptr<Handshake> handshake_ ABSL_PT_GUARDED_BY(lock_);
};

}  // namespace weft
