#pragma once

#include <optional>

#include "protocols/arrears.h"
#include "protocols/sendrecv/drain.h"
#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Posts receives, and reports how many: for all of a peer's comms together once that is worth a
// packet, and at once where the sender has asked.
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

  // For a comm that has been taken from its account's `unreported`. Gives the grant,
  // unless it has sent a record of its own.
  std::optional<Grant> ReportPosted();
  // For an endpoint that is about to be shut.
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

  // The sizes that PostAtOnce takes: the first, and how many.
  const size_t smallest_at_once_;
  const size_t sizes_at_once_;
  // Listed in its account, and not asked: a further receive changes nothing in what is to be told.
  bool quiet_ = false;

  uint32_t reported_ = 0;
  uint32_t asked_ = 0;
  // How many there are in all, once the sender has said.
  std::optional<uint32_t> end_;
  // How many have left the sender, as far as it has said.
  uint32_t sent_ = 0;
  Arrears arrears_;
  // Its message may have been here for long, and yet its completion takes a poll.
  Instant last_post_after_loss_;
  bool listed_unreported_ = false;
  bool reports_sizes_ = false;
  bool drained_ = false;
  bool settled_ = false;
  // Present once it has stopped.
  std::optional<Drain> drain_;
};

}  // namespace weft::sendrecv
