#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/base/comm.h"
#include "protocols/sendrecv/shared_state.h"
#include "protocols/sendrecv/wire.h"

namespace weft::sendrecv {

// sendrecv has only this one.
inline constexpr control::LocalRail kRail{0};

// The base of Sender and Receiver. Requests are numbered as they are admitted, and are posted to
// the provider in that order.
class CommBase : public Comm {
 public:
  ResultCode Test(TestOutput output, Request& request) noexcept final;
  ResultCode CompleteRequest(Request& request, TestOutput output) final;
  // Frees a request that completed successfully, and reports its size.
  ResultCode FreeRequest(Request& request, TestOutput output);
  bool HasQueued() const final { return queued_ != 0; }
  bool HasPostedBuffers() const final;

  uint64_t tag_prefix() const { return tag_prefix_; }
  uint64_t TagOf(MsgSeq sequence) const { return tag_prefix_ | (sequence.value() & kSequenceMask); }

  // Fails every queued and posted request.
  void OnEndpointsClosed(const absl::Status& reason);

 protected:
  using Slot = Freelist<TaggedRequest>::Handle;

  CommBase(SharedState& shared, Direction direction, std::shared_ptr<PeerState> peer_state,
           control::ConnId conn_id, uint64_t tag_prefix);

  bool fast_path_ok() const final { return !HasQueued() && open(); }
  // Whether the connection can still carry messages.
  virtual bool open() const { return !stopped() && !peer().failure(); }

  // Whether the buffer was registered through this comm's MR cache.
  bool HasOwnMrHandle(const UserBuffer& message) const {
    return message.mr_handle->cache == &mr_cache();
  }
  MsgSeq admitted() const { return posted_ + queued_; }
  // Whether the next request can be admitted and posted at once, without growing the pool.
  bool CanAdmitFast() {
    return fast_path_enabled() && !SlotOf(posted_) && shared_.request_cache().has_entry();
  }
  // Requires an empty slot. The caller counts the request as posted or queued. Returns null if
  // memory has run out.
  [[gnu::always_inline]] TaggedRequest* Admit(MsgSeq sequence, fabric::OpContext::Handler handler,
                                              std::span<std::byte> bytes, MrHandle& mr_handle,
                                              TaggedRequest::OpState state) {
    SharedState& shared = shared_;
    auto handle =
        shared.request_cache().Allocate(handler, *this, sequence, bytes, mr_handle, state);
    if (!handle) return nullptr;
    TaggedRequest& tagged = *handle;
    // The slot is empty, so there is nothing for an assignment to release.
    std::construct_at(&SlotOf(sequence), std::move(handle));
    ++shared.unfinished_requests;
    return &tagged;
  }
  // Admits a request that cannot be posted yet. Returns an empty handle if the comm is full.
  absl::StatusOr<RequestHandle> Queue(fabric::OpContext::Handler handler,
                                      std::span<std::byte> bytes, MrHandle& mr_handle);
  void MarkQueued(TaggedRequest& tagged);
  // Counts the first queued request as posted.
  void Dequeue() {
    --queued_;
    --shared_.queued_requests;
    ++posted_;
  }

  // Whether nothing has been admitted since CollectUnfinished found no request queued or posted.
  // The slots then need no scan.
  bool known_idle() const { return idle_at_ == admitted(); }
  // Records the unfinished requests in the backlog statistics, and returns their number.
  uint32_t CollectUnfinished(Instant now);
  virtual telemetry::WaitReason WaitReasonOf(const TaggedRequest& tagged) const = 0;
  Slot& SlotOf(MsgSeq sequence) { return slots_[sequence.value() % kRequestsPerComm]; }
  TaggedRequest& NextQueued() { return *SlotOf(posted_); }

  // Both return the buffer to the caller. A request keeps its first outcome.
  void Succeed(TaggedRequest& tagged) {
    ReturnBuffer(tagged);
    if (tagged.outcome == Request::Outcome::kPending) tagged.outcome = Request::Outcome::kDone;
  }
  void Fail(TaggedRequest& tagged, const absl::Status& reason);
  // Stores the error to report if the request fails. The first reason is kept.
  void NoteFailure(const TaggedRequest& tagged, const absl::Status& reason) {
    failures_.try_emplace(&tagged, reason);
  }
  void ClearFailure(const TaggedRequest& tagged) { failures_.erase(&tagged); }
  void ReturnBuffer(TaggedRequest& tagged) {
    tagged.state = TaggedRequest::OpState::kReturned;
    tagged.mr_in_use.ReleaseHeld();
    --shared_.unfinished_requests;
  }

  // Fails the queued requests and all future ones. Returns false if the comm had already stopped.
  bool StopAdmitting(const absl::Status& reason);
  void FailPostedAfterLoss(Instant now, Instant last_post = {});

  void SendRecord(control::RecordType type, MsgSeq value, std::span<const std::byte> body = {}) {
    shared_.resources.control_plane.sender().Send(peer(), {type, conn_id(), value.value(), body});
  }

  template <typename Visitor>
  void ForEachPosted(Visitor visit) {
    if (known_idle()) return;
    for (Slot& slot : slots_) {
      if (slot && slot->is_posted()) visit(*slot);
    }
  }

  SharedState& shared_;
  const std::shared_ptr<PeerState> peer_state_;
  // The requests from sequence number `posted_` on are queued.
  MsgSeq posted_;
  uint32_t queued_ = 0;

 private:
  void MarkFailed(TaggedRequest& tagged, const absl::Status& reason);

  const uint64_t tag_prefix_;
  // The value of admitted() at the last CollectUnfinished, if that found the comm idle.
  std::optional<MsgSeq> idle_at_ = MsgSeq();
  std::array<Slot, kRequestsPerComm> slots_;
  // Failed requests stay until the comm is destroyed, so that testing them again is safe.
  std::vector<Slot> failed_;
  absl::flat_hash_map<const TaggedRequest*, absl::Status> failures_;
};

}  // namespace weft::sendrecv
