#pragma once

#include <array>
#include <memory>
#include <vector>

#include "protocols/comm.h"
#include "protocols/sendrecv/terms.h"
#include "protocols/sendrecv/workspace.h"

namespace weft::sendrecv {

// What a sender and a receiver have in common: transfers that are numbered as they are admitted,
// and go to the provider in that order.
class Stream : public Comm {
 public:
  Verdict Retire(Request& request) final;
  bool LendsBuffers() const final { return with_provider_ != 0; }
  void Release() final;

  link::Token token() const { return token_; }
  uint64_t tag_prefix() const { return tag_prefix_; }

  virtual void OnRecord(const link::Record& record) = 0;
  // Has Attend run after the next poll.
  void Schedule() {
    if (!std::exchange(scheduled_, true)) workspace_.Schedule(*this);
  }
  // Does the work that was put off. True when the stream may be destroyed.
  [[nodiscard]] bool Attend(Instant now);
  void Abandon(const absl::Status& reason);

 protected:
  Stream(Workspace& workspace, Direction direction, std::shared_ptr<Account> account,
         link::Token token, uint64_t tag_prefix);

  // Moves on as far as it can. True when the peer needs nothing more of this end.
  virtual bool Advance(Instant now) = 0;

  // Null if the comm is full or has stopped; Refusal then gives the caller's answer.
  Transfer* Admit(fabric::Operation::Handler handler, std::span<std::byte> bytes,
                  Registration& registration) {
    Slot& slot = SlotOf(admitted_);
    if (slot || stopped()) [[unlikely]] {
      return nullptr;
    }
    auto transfer = workspace_.transfers().Allocate(handler, *this, admitted_, bytes, registration);
    if (!transfer) [[unlikely]] {
      return nullptr;
    }
    ++admitted_;
    ++registration.pins;
    ++workspace_.unfinished_requests;
    Transfer& admitted = *transfer;
    slot = std::move(transfer);
    return &admitted;
  }
  Posting Refusal();

  bool HasQueued() const { return posted_ != admitted_; }
  Transfer& NextQueued() { return *SlotOf(posted_); }
  uint64_t TagOf(const Transfer& transfer) const {
    return tag_prefix_ | (transfer.sequence & kSequenceMask);
  }

  void MarkLent(Transfer& transfer) {
    transfer.custody = Transfer::Custody::kProvider;
    ++with_provider_;
  }
  void MarkBackFromProvider() {
    --with_provider_;
    if (stopped()) [[unlikely]] {
      Schedule();
    }
  }
  // Both give the buffer back to the caller. A transfer keeps its first outcome.
  void Succeed(Transfer& transfer) {
    ReturnBuffer(transfer);
    if (transfer.outcome == Request::Outcome::kPending) transfer.outcome = Request::Outcome::kDone;
  }
  void Fail(Transfer& transfer, const absl::Status& reason);

  bool stopped() const { return !stop_reason_.ok(); }
  const absl::Status& stop_reason() const { return stop_reason_; }
  // Fails what is queued, and whatever is posted from now on. False if it had stopped already.
  bool MarkStopped(const absl::Status& reason);

  void Tell(link::RecordType type, uint32_t value, std::span<const std::byte> body = {}) {
    workspace_.facilities.link.Send(peer(), {type, token_, value, body});
  }

  template <typename Visitor>
  void ForEachWithProvider(Visitor visit) {
    if (with_provider_ == 0) return;
    for (Slot& slot : slots_) {
      if (slot && slot->with_provider()) visit(*slot);
    }
  }

  Workspace& workspace_;
  const std::shared_ptr<Account> account_;
  // The transfers from `posted_` up to `admitted_` are queued.
  uint32_t admitted_ = 0;
  uint32_t posted_ = 0;
  ReceiveSizes receive_sizes_{};

 private:
  using Slot = Freelist<Transfer>::Handle;

  Slot& SlotOf(uint32_t sequence) { return slots_[sequence % kRequestsPerComm]; }
  void ReturnBuffer(Transfer& transfer) {
    transfer.custody = Transfer::Custody::kReturned;
    --transfer.registration.pins;
    --workspace_.unfinished_requests;
  }
  Verdict RetireFailed(Transfer& transfer);
  void GiveUpOnLostPeer(Instant now);

  const link::Token token_;
  const uint64_t tag_prefix_;
  uint32_t with_provider_ = 0;
  bool scheduled_ = false;
  bool released_ = false;
  absl::Status stop_reason_;
  std::array<Slot, kRequestsPerComm> slots_;
  // Kept until the comm goes, so that testing one again is safe.
  std::vector<Slot> failed_;
};

}  // namespace weft::sendrecv
