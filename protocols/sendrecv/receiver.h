#pragma once

#include <optional>

#include "protocols/base/loss_timer.h"
#include "protocols/sendrecv/comm_base.h"
#include "protocols/sendrecv/unexpected_drain.h"

namespace weft::sendrecv {

// Posts tagged receives, and reports their count to the sender. Reports are batched across all of a
// peer's comms, except that receives covered by an RTS are reported at once.
class Receiver final : public CommBase {
 public:
  Receiver(SharedState& shared, std::shared_ptr<PeerState> peer_state, control::ConnId conn_id,
           uint64_t tag_prefix);
  ~Receiver() override;

  ResultCode Receive(std::byte* data, size_t size, int, MrHandle* mr_handle,
                     void*& request_handle) noexcept override;
  RequestHandle TryPostFast(const UserBuffer& message) noexcept;
  void Stop(const absl::Status& reason) override;
  bool NeedsDeliveryAck() const override { return false; }
  void OnRecord(const control::Record& record);
  void CollectPending(control::PendingOps& pending, Instant now) override;

  // Call after popping the comm from PeerState::unreported. Returns the entry for the batched
  // report, or nothing if the comm has stopped or has sent a record with sizes instead.
  std::optional<PostedCount> ReportPosted();
  // Call before the endpoint is closed.
  void CancelPosted();

 private:
  static void OnCompletion(fabric::OpContext& context, size_t length, const fabric::OpError* error);

  absl::StatusOr<RequestHandle> Enqueue(std::span<const UserBuffer> group) override;
  void Progress(Instant now) override;
  bool NeededByPeer() const override { return !drained_; }
  telemetry::WaitReason WaitReasonOf(const TaggedRequest& tagged) const override;
  bool open() const override { return CommBase::open() && !final_count_; }
  fabric::PostResult PostToProvider(TaggedRequest& tagged);
  [[gnu::cold, gnu::noinline]] void Requeue(TaggedRequest& tagged) noexcept;
  [[gnu::noinline]] void MarkUnreported() noexcept;
  [[gnu::noinline]] void MaybeScheduleReport();
  bool TryDeferReport();
  void ReportSizes(uint32_t count);
  void OnTruncated(MsgSeq sequence);
  [[gnu::noinline]] void OnCompletionSlow(TaggedRequest& tagged, size_t length,
                                          const fabric::OpError* error);
  void PostQueued();
  bool IsPastLastMessage(const TaggedRequest& tagged) const;
  absl::Status NoMessageError() const;
  void CancelUnmatchable();
  void Cancel(TaggedRequest& tagged, const absl::Status& reason);

  // TryPostFast takes `fast_size_range_` sizes, starting at `min_fast_size_`.
  const size_t min_fast_size_;
  const size_t fast_size_range_;
  // The comm is in PeerState::unreported and no RTS is open, so a new receive needs no more work.
  bool skip_report_check_ = false;

  MsgSeq reported_;
  MsgSeq rts_until_;
  // The total of messages. Set once the sender has closed.
  std::optional<MsgSeq> final_count_;
  // The latest count of sent messages that the sender has reported.
  MsgSeq peer_sent_;
  LossTimer loss_timer_;
  // The grace period restarts with each post: even if the message is here, completion takes a poll.
  Instant last_post_after_loss_;
  bool in_unreported_list_ = false;
  bool reports_sizes_ = false;
  bool drained_ = false;
  bool final_report_sent_ = false;
  // Set once the comm has stopped.
  std::optional<UnexpectedDrain> drain_;
};

}  // namespace weft::sendrecv
