#pragma once

#include <optional>

#include "protocols/sendrecv/stream.h"

namespace weft::sendrecv {

// Posts receives, and reports how many: for all of a peer's comms together once that is worth a
// packet, and at once where the sender has asked.
//
// After it stops it swallows whatever is still to come. Left unmatched, those messages would hold
// the peer's credits and the provider's buffers for ever.
class Receiver final : public Stream {
 public:
  Receiver(Workspace& workspace, std::shared_ptr<Account> account, link::Token token,
           uint64_t tag_prefix);
  ~Receiver() override;

  Posting Post(std::span<std::byte> bytes, Registration& registration) override;
  void Stop(const absl::Status& reason) override;
  bool OwesDelivery() const override { return false; }
  void OnRecord(const link::Record& record) override;

  // For each comm in its account's `unreported`, which the caller then clears.
  void ReportPosted();

 private:
  // A receive for any of this comm's messages.
  struct Sink : fabric::Operation {
    enum class State { kIdle, kPosted, kAskedToCancel, kCameBackEmpty };

    explicit Sink(Receiver& receiver) : Operation(&OnSinkCompletion), owner(receiver) {}

    Receiver& owner;
    State state = State::kIdle;
    std::shared_ptr<Bin> bin;
  };

  static void OnCompletion(fabric::Operation& operation, size_t length,
                           const fabric::OperationError* error);
  static void OnSinkCompletion(fabric::Operation& operation, size_t,
                               const fabric::OperationError* error);

  bool Advance(Instant now) override;
  bool TryPost(Transfer& transfer);
  fabric::PostResult PostWithOverflow(Transfer& transfer);
  void NotePosted();
  void OnWithheld(uint32_t sequence);
  void OnFailure(Transfer& transfer, const fabric::OperationError* error);
  void PostQueued();
  bool NeverComes(const Transfer& transfer) const;
  absl::Status WhyNothingCame() const;
  void CancelHopeless();
  void Cancel(Transfer& transfer, absl::Status reason);
  bool Drain();
  void PostSink();

  uint32_t reported_ = 0;
  uint32_t asked_ = 0;
  // Messages that have met a receive or the sink.
  uint32_t consumed_ = 0;
  // How many there are in all, once the sender has said.
  std::optional<uint32_t> end_;
  bool listed_unreported_ = false;
  bool drained_ = false;
  Sink sink_{*this};
};

}  // namespace weft::sendrecv
