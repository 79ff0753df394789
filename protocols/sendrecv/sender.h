#pragma once

#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Sends a message if its receive is known to be posted, or else on one of the peer's credits, which
// comes back when the receive is reported. A message that can do neither waits, and the comm asks.
// So a message that waits holds nothing that another comm needs.
class Sender final : public Stream {
 public:
  Sender(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
         const Terms& terms);

  Posting Post(std::span<std::byte> bytes, Registration& registration) override;
  void Stop(const absl::Status& reason) override;
  bool OwesDelivery() const override { return has_sent_ && !receiver_closed_; }
  void OnRecord(const link::Record& record) override;

 private:
  enum class Attempt { kSent, kWithheld, kNeedsReceive, kProviderBusy, kFailed };

  static void OnCompletion(fabric::Operation& operation, size_t,
                           const fabric::OperationError* error);

  bool Advance(Instant now) override;
  Attempt TrySend(Transfer& transfer);
  Attempt Withhold(Transfer& transfer);
  Attempt Refused(fabric::PostResult result);
  void SendQueued(Instant now);
  void Ask();
  void OnPosted(uint32_t count, std::span<const std::byte> sizes);

  const uint32_t largest_on_credit_;
  // How many receives the peer has reported. Messages sent beyond this hold a credit each.
  uint32_t granted_ = 0;
  // The peer reports at once until it has posted this many.
  uint32_t asked_ = 0;
  bool has_sent_ = false;
  bool receiver_closed_ = false;
};

}  // namespace weft::sendrecv
