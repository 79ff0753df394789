#pragma once

#include <optional>

#include "protocols/arrears.h"
#include "protocols/sendrecv/drain.h"
#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Posts tagged receives, and reports their count to the sender. Reports are batched across all of a
// peer's comms, except that receives covered by an RTS are reported at once.
class Receiver final : public Stream {
 public:
  Receiver(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
           uint64_t tag_prefix);
  ~Receiver() override;

  Blame Receive(std::byte* data, size_t size, int, Registration* registration,
                void*& ticket) noexcept override;
  Ticket PostAtOnce(const Message& message) noexcept;
  void Stop(const absl::Status& reason) override;
  bool OwesDelivery() const override { return false; }
  void OnRecord(const link::Record& record);
  void Survey(link::Wait& wait, Instant now) override;

  // Call after popping the comm from PeerState::unreported. Returns the entry for the batched
  // report, or nothing if the comm has stopped or has sent a record with sizes instead.
  std::optional<Grant> ReportPosted();
  // Call before the endpoint is closed.
  void CancelPosted();

 private:
  static void OnCompletion(fabric::Operation& operation, size_t length,
                           const fabric::OperationError* error);

  absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) override;
  void Advance(Instant now) override;
  bool NeededByPeer() const override { return !drained_; }
  telemetry::Awaits AwaitedBy(const Transfer& transfer) const override;
  bool open() const override { return Stream::open() && !end_; }
  fabric::PostResult PostToProvider(Transfer& transfer);
  [[gnu::cold, gnu::noinline]] void PutBack(Transfer& transfer) noexcept;
  [[gnu::noinline]] void NoteUnreported() noexcept;
  [[gnu::noinline]] void ConsiderReport();
  bool DeferReport();
  void ReportSizes(uint32_t count);
  void OnWithheld(uint32_t sequence);
  [[gnu::noinline]] void OnUnusualCompletion(Transfer& transfer, size_t length,
                                             const fabric::OperationError* error);
  void PostQueued();
  bool NeverComes(const Transfer& transfer) const;
  absl::Status WhyNothingCame() const;
  void CancelHopeless();
  void Cancel(Transfer& transfer, const absl::Status& reason);

  // TryPostFast takes `fast_size_range_` sizes, starting at `min_fast_size_`.
  const size_t smallest_at_once_;
  const size_t sizes_at_once_;
  // The comm is in PeerState::unreported and no RTS is open, so a new receive needs no more work.
  bool quiet_ = false;

  uint32_t reported_ = 0;
  uint32_t asked_ = 0;
  // The total of messages. Set once the sender has closed.
  std::optional<uint32_t> end_;
  // The latest count of sent messages that the sender has reported.
  uint32_t sent_ = 0;
  Arrears arrears_;
  // The grace period restarts with each post: even if the message is here, completion takes a poll.
  Instant last_post_after_loss_;
  bool listed_unreported_ = false;
  bool reports_sizes_ = false;
  bool drained_ = false;
  bool settled_ = false;
  // Set once the comm has stopped.
  std::optional<Drain> drain_;
};

}  // namespace weft::sendrecv
