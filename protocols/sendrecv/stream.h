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

// What a sender and a receiver have in common: transfers that are numbered as they are admitted,
// and go to the provider in that order.
class Stream : public Comm {
 public:
  Blame Test(Verdict verdict, Request& request) noexcept final;
  Blame Retire(Request& request, Verdict verdict) final;
  // Takes back a request that is done, and says so.
  Blame Recycle(Request& request, Verdict verdict);
  bool HasQueued() const final { return queued_ != 0; }
  bool LendsBuffers() const final;

  uint64_t tag_prefix() const { return tag_prefix_; }
  uint64_t TagOf(uint32_t sequence) const { return tag_prefix_ | (sequence & kSequenceMask); }

  // The rails have been shut.
  void Abandon(const absl::Status& reason);

 protected:
  using Slot = Freelist<Transfer>::Handle;

  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
         link::Token token, uint64_t tag_prefix);

  bool unhindered() const final { return !HasQueued() && open(); }
  // Whether messages can still go through at all.
  virtual bool open() const { return !stopped() && !peer().loss; }

  // Whether its memory handle is of this comm's station.
  bool HasOwnHandle(const Message& message) const {
    return message.registration->registry == &registry_;
  }
  uint32_t admitted() const { return posted_ + queued_; }
  // Whether Admit will work for the next to be posted, without growing the pool.
  bool CanAdmitAtOnce() {
    return clear() && !SlotOf(posted_) && workspace_.transfers().has_entry();
  }
  // Needs an empty slot, and leaves it to the caller to count the transfer as posted or queued.
  // Null if memory has run out.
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
  // Admits a message that has to wait its turn. No ticket if the comm is full.
  absl::StatusOr<Ticket> Queue(fabric::Operation::Handler handler, std::span<std::byte> bytes,
                               Registration& registration);
  void MarkQueued(Transfer& transfer);
  // Takes the first queued transfer out of the queue.
  void Dequeue() {
    --queued_;
    --workspace_.queued_requests;
    ++posted_;
  }

  // Whether nothing has been admitted since a survey found every transfer back. The next survey
  // then need not look at the slots.
  bool known_idle() const { return idle_at_ == admitted(); }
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

  // Fails what is queued, and whatever is posted from now on. False if it had stopped already.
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
  // The transfers from number `posted_` on are queued.
  uint32_t posted_ = 0;
  uint32_t queued_ = 0;

 private:
  void MarkFailed(Transfer& transfer, const absl::Status& reason);

  const Registry& registry_;
  const uint64_t tag_prefix_;
  // How many had been admitted at the last survey, if that found every transfer back.
  std::optional<uint32_t> idle_at_ = 0;
  std::array<Slot, kRequestsPerComm> slots_;
  // Kept until the comm goes, so that testing one again is safe.
  std::vector<Slot> failed_;
  absl::flat_hash_map<const Transfer*, absl::Status> failures_;
};

}  // namespace weft::sendrecv
