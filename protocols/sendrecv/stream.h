#pragma once

#include <array>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/comm.h"
#include "protocols/sendrecv/terms.h"
#include "protocols/sendrecv/workspace.h"

namespace weft::sendrecv {

// What a sender and a receiver have in common: transfers that are numbered as they are admitted,
// and go to the provider in that order.
class Stream : public Comm {
 public:
  Blame Test(Verdict verdict, Request& request) noexcept final;
  Blame Retire(Request& request, Verdict verdict) final;
  // Takes back a request that is done, and says so.
  Blame Recycle(Request& request, Verdict verdict);
  bool HasQueued() const final { return posted_ != admitted_; }
  bool LendsBuffers() const final;
  void Release() final;

  link::Token token() const { return token_; }
  uint64_t tag_prefix() const { return tag_prefix_; }
  uint64_t TagOf(uint32_t sequence) const { return tag_prefix_ | (sequence & kSequenceMask); }

  virtual void OnRecord(const link::Record& record) = 0;
  // Has Attend run after the next poll.
  void Schedule() {
    clear_ = false;
    if (!std::exchange(scheduled_, true)) workspace_.Schedule(*this);
  }
  // Does the work that was put off. True when the stream may be destroyed.
  [[nodiscard]] bool Attend(Instant now);
  void Abandon(const absl::Status& reason);

 protected:
  using Slot = Freelist<Transfer>::Handle;

  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
         link::Token token, uint64_t tag_prefix);

  // Moves on as far as it can. True when the peer needs nothing more of this end.
  virtual bool Advance(Instant now) = 0;
  // Whether messages can still go through at all.
  virtual bool open() const { return !stopped() && !peer().loss; }

  // Whether Admit will work without growing the pool.
  bool CanAdmitAtOnce() {
    return clear_ && !SlotOf(admitted_) && workspace_.transfers().has_entry();
  }
  // Needs an empty slot. Null if memory has run out.
  [[gnu::always_inline]] Transfer* Admit(fabric::Operation::Handler handler,
                                         std::span<std::byte> bytes, Registration& registration,
                                         Transfer::Custody custody) {
    Workspace& workspace = workspace_;
    const uint32_t sequence = admitted_;
    auto handle =
        workspace.transfers().Allocate(handler, *this, sequence, bytes, registration, custody);
    if (!handle) return nullptr;
    Transfer& transfer = *handle;
    // The slot is empty, so there is nothing for an assignment to release.
    std::construct_at(&SlotOf(sequence), std::move(handle));
    admitted_ = sequence + 1;
    ++registration.pins;
    ++workspace.unfinished_requests;
    return &transfer;
  }
  // Admits a message that has to wait its turn. No ticket if the comm is full.
  absl::StatusOr<Ticket> Queue(fabric::Operation::Handler handler, std::span<std::byte> bytes,
                               Registration& registration);
  void MarkQueued(Transfer& transfer);
  // Takes the first queued transfer out of the queue.
  void Dequeue() {
    --workspace_.queued_requests;
    ++posted_;
  }

  // Notes and counts the unfinished transfers.
  uint32_t SurveyUnfinished(Instant now);
  virtual telemetry::Awaits AwaitedBy(const Transfer& transfer) const = 0;
  Slot& SlotOf(uint32_t sequence) { return slots_[sequence % kRequestsPerComm]; }
  Transfer& NextQueued() { return *SlotOf(posted_); }

  // Both give the buffer back to the caller. A transfer keeps its first outcome.
  void Succeed(Transfer& transfer) {
    ReturnBuffer(transfer);
    if (transfer.outcome == Request::Outcome::kPending) transfer.outcome = Request::Outcome::kDone;
  }
  void Fail(Transfer& transfer, const absl::Status& reason);
  // Says why a transfer will have failed, if it does. The first reason stands.
  void NoteFailure(const Transfer& transfer, const absl::Status& reason) {
    failures_.try_emplace(&transfer, reason);
  }
  void ForgetFailure(const Transfer& transfer) { failures_.erase(&transfer); }
  void ReturnBuffer(Transfer& transfer) {
    transfer.custody = Transfer::Custody::kReturned;
    --transfer.registration.pins;
    --workspace_.unfinished_requests;
  }

  bool stopped() const { return !stop_reason_.ok(); }
  const absl::Status& stop_reason() const { return stop_reason_; }
  // Fails what is queued, and whatever is posted from now on. False if it had stopped already.
  bool MarkStopped(const absl::Status& reason);

  void Tell(link::RecordType type, uint32_t value, std::span<const std::byte> body = {}) {
    workspace_.facilities.link.Send(peer(), {type, token_, value, body});
  }

  template <typename Visitor>
  void ForEachWithProvider(Visitor visit) {
    for (Slot& slot : slots_) {
      if (slot && slot->with_provider()) visit(*slot);
    }
  }

  Workspace& workspace_;
  const std::shared_ptr<Account> account_;
  // The transfers from `posted_` up to `admitted_` are queued.
  uint32_t admitted_ = 0;
  uint32_t posted_ = 0;
  // Open, with nothing queued or put off: a message may go straight to the provider.
  bool clear_ = true;

 private:
  void MarkFailed(Transfer& transfer, const absl::Status& reason);
  void GiveUpOnLostPeer(Instant now);

  const link::Token token_;
  const uint64_t tag_prefix_;
  bool scheduled_ = false;
  bool released_ = false;
  absl::Status stop_reason_;
  std::array<Slot, kRequestsPerComm> slots_;
  // Kept until the comm goes, so that testing one again is safe.
  std::vector<Slot> failed_;
  absl::flat_hash_map<const Transfer*, absl::Status> failures_;
};

}  // namespace weft::sendrecv
