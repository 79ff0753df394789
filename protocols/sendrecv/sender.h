#pragma once

#include <array>

#include "protocols/arrears.h"
#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Sends a message if its receive is known to be posted, or else on one of the peer's credits, which
// returns when the receive is reported. Otherwise the message is queued and the comm sends an RTS,
// so a waiting message holds nothing that another comm needs.
//
// A message too large for a credit also waits for its receive's size, and is not sent if it does
// not fit: some providers hang when they truncate.
class Sender final : public Stream {
 public:
  Sender(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
         const Terms& terms);

  Blame Send(std::byte* data, size_t size, int, Registration* registration,
             void*& ticket) noexcept override;
  Ticket PostAtOnce(const Message& message) noexcept;
  void Stop(const absl::Status& reason) override;
  bool OwesDelivery() const override { return !receiver_closed_; }
  void OnRecord(const link::Record& record);
  void OnGrant(uint32_t count);
  void Survey(link::Wait& wait, Instant now) override;

 private:
  enum class Attempt { kSent, kNeedsReceive, kProviderBusy, kFailed };

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) override;
  void Advance(Instant now) override;
  // The comm holds credits until the receives for all its messages have been reported.
  bool NeededByPeer() const override { return !peer().loss && link::Precedes(granted_, posted_); }
  telemetry::Awaits AwaitedBy(const Transfer& transfer) const override;
  bool on_credit() const { return !link::Precedes(posted_, granted_); }
  // For a small next message. Returns false if it needs a credit and none is left.
  bool TakeClearance() { return !on_credit() || account_->credits.TrySpend(); }
  // Undoes TakeCreditIfNeeded for a message that the provider did not accept.
  void ReturnClearance() { account_->credits.Refund(on_credit() ? 1 : 0); }
  bool MayInject(size_t size, const Registration& memory) const {
    return size <= largest_injected_ && !memory.gpu;
  }
  fabric::PostResult Inject(std::span<const std::byte> bytes);
  void NoteSent() { workspace_.facilities.link.NoteDataSent(peer()); }
  Attempt TrySend(Transfer& transfer);
  void SendQueued(Instant now);
  void Ask();
  void TellSent();
  bool SendIsStuck() const;
  void OnSizes(uint32_t receives_posted, std::span<const std::byte> sizes);

  const uint32_t largest_on_credit_;
  const size_t largest_injected_;
  const fi_addr_t route_;
  // How many receives the peer has reported. Messages sent beyond this hold a credit each.
  uint32_t granted_ = 0;
  // The limit in the last RTS: the peer reports each receive at once, up to this count.
  uint32_t asked_ = 0;
  uint32_t posted_at_last_survey_ = 0;
  uint32_t told_sent_ = 0;
  Arrears arrears_;
  bool receiver_closed_ = false;

  bool asked_for_sizes_ = false;
  // Once set, `receive_sizes_` covers every reported receive that has no message yet.
  bool knows_sizes_ = false;
  std::array<uint32_t, kRequestsPerComm> receive_sizes_{};
};

}  // namespace weft::sendrecv
