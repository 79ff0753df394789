#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/comm.h"
#include "protocols/sendrecv/terms.h"
#include "protocols/sendrecv/workspace.h"

namespace weft::sendrecv {

// The base of Sender and Receiver. Requests are numbered as they are admitted, and are posted to
// the provider in that order.
class Stream : public Comm {
 public:
  Blame Test(Verdict verdict, Request& request) noexcept final;
  Blame Retire(Request& request, Verdict verdict) final;
  // Frees a request that completed successfully, and reports its size.
  Blame Recycle(Request& request, Verdict verdict);
  bool HasQueued() const final { return queued_ != 0; }
  bool LendsBuffers() const final;

  uint64_t tag_prefix() const { return tag_prefix_; }
  uint64_t TagOf(uint32_t sequence) const { return tag_prefix_ | (sequence & kSequenceMask); }

  // Fails every queued and posted request.
  void Abandon(const absl::Status& reason);

 protected:
  using Slot = Freelist<Transfer>::Handle;

  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
         link::Token token, uint64_t tag_prefix);

  bool unhindered() const final { return !HasQueued() && open(); }
  // Whether the connection can still carry messages.
  virtual bool open() const { return !stopped() && !peer().loss; }

  // Whether the buffer was registered through this comm's MR cache.
  bool HasOwnHandle(const Message& message) const {
    return message.registration->registry == &registry_;
  }
  uint32_t admitted() const { return posted_ + queued_; }
  // Whether the next request can be admitted and posted at once, without growing the pool.
  bool CanAdmitAtOnce() {
    return clear() && !SlotOf(posted_) && workspace_.transfers().has_entry();
  }
  // Requires an empty slot. The caller counts the request as posted or queued. Returns null if
  // memory has run out.
  [[gnu::always_inline]] Transfer* Admit(uint32_t sequence, fabric::Operation::Handler handler,
                                         std::span<std::byte> bytes, Registration& registration,
                                         Transfer::Custody custody) {
    Workspace& workspace = workspace_;
    auto handle =
        workspace.transfers().Allocate(handler, *this, sequence, bytes, registration, custody);
    if (!handle) return nullptr;
    Transfer& transfer = *handle;
    // The slot is empty, so there is nothing for an assignment to release.
    std::construct_at(&SlotOf(sequence), std::move(handle));
    ++registration.pins;
    ++workspace.unfinished_requests;
    return &transfer;
  }
  // Admits a request that cannot be posted yet. Returns an empty handle if the comm is full.
  absl::StatusOr<Ticket> Queue(fabric::Operation::Handler handler, std::span<std::byte> bytes,
                               Registration& registration);
  void MarkQueued(Transfer& transfer);
  // Counts the first queued request as posted.
  void Dequeue() {
    --queued_;
    --workspace_.queued_requests;
    ++posted_;
  }

  // Whether nothing has been admitted since CollectUnfinished found no request queued or posted.
  // The slots then need no scan.
  bool known_idle() const { return idle_at_ == admitted(); }
  // Records the unfinished requests in the backlog statistics, and returns their number.
  uint32_t SurveyUnfinished(Instant now);
  virtual telemetry::Awaits AwaitedBy(const Transfer& transfer) const = 0;
  Slot& SlotOf(uint32_t sequence) { return slots_[sequence % kRequestsPerComm]; }
  Transfer& NextQueued() { return *SlotOf(posted_); }

  // Both return the buffer to the caller. A request keeps its first outcome.
  void Succeed(Transfer& transfer) {
    ReturnBuffer(transfer);
    if (transfer.outcome == Request::Outcome::kPending) transfer.outcome = Request::Outcome::kDone;
  }
  void Fail(Transfer& transfer, const absl::Status& reason);
  // Stores the error to report if the request fails. The first reason is kept.
  void NoteFailure(const Transfer& transfer, const absl::Status& reason) {
    failures_.try_emplace(&transfer, reason);
  }
  void ForgetFailure(const Transfer& transfer) { failures_.erase(&transfer); }
  void ReturnBuffer(Transfer& transfer) {
    transfer.custody = Transfer::Custody::kReturned;
    --transfer.registration.pins;
    --workspace_.unfinished_requests;
  }

  // Fails the queued requests and all future ones. Returns false if the comm had already stopped.
  bool StopAdmitting(const absl::Status& reason);
  void GiveUpOnLostPeer(Instant now, Instant last_post = {});

  void Tell(link::RecordType type, uint32_t value, std::span<const std::byte> body = {}) {
    workspace_.facilities.link.Send(peer(), {type, token(), value, body});
  }

  template <typename Visitor>
  void ForEachWithProvider(Visitor visit) {
    if (known_idle()) return;
    for (Slot& slot : slots_) {
      if (slot && slot->with_provider()) visit(*slot);
    }
  }

  Workspace& workspace_;
  const std::shared_ptr<Account> account_;
  // The requests from sequence number `posted_` on are queued.
  uint32_t posted_ = 0;
  uint32_t queued_ = 0;

 private:
  void MarkFailed(Transfer& transfer, const absl::Status& reason);

  const Registry& registry_;
  const uint64_t tag_prefix_;
  // The value of admitted() at the last CollectUnfinished, if that found the comm idle.
  std::optional<uint32_t> idle_at_ = 0;
  std::array<Slot, kRequestsPerComm> slots_;
  // Failed requests stay until the comm is destroyed, so that testing them again is safe.
  std::vector<Slot> failed_;
  absl::flat_hash_map<const Transfer*, absl::Status> failures_;
};

}  // namespace weft::sendrecv
