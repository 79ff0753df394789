#pragma once

#include <optional>
#include <vector>

#include "protocols/arrears.h"
#include "protocols/rdma/receive_lane.h"
#include "protocols/rdma/stream.h"
#include "protocols/rdma/sums.h"

namespace weft::rdma {

// Advertises every buffer that a written message could need, and copies eager ones into place.
//
// An advertised buffer cannot be taken back alone. It stays lent until it is filled, or until the
// sender has said that it has halted and all the writes that it counts have been seen.
class Receiver final : public Stream {
 public:
  Receiver(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
           link::Features features);
  ~Receiver() override { partner().Forget(*this); }

  Blame Receive(std::byte* data, size_t size, int tag, Registration* registration,
                void*& ticket) noexcept override;
  Blame Test(Verdict verdict, Request& request) noexcept override;
  Ticket PostAtOnce(const Message& buffer);
  // Takes back a request that is done, and says so.
  Blame Recycle(Request& request, Verdict verdict);

  Blame Retire(Request& request, Verdict verdict) override;
  bool HasQueued() const override { return false; }
  void Stop(const absl::Status& reason) override;
  bool LendsBuffers() const override { return buffers_ != 0; }
  bool OwesDelivery() const override { return false; }
  void Survey(link::Wait& wait, Instant now) override;

  // False if it is malformed.
  [[nodiscard]] bool OnRecord(const link::Record& record);
  // The rails have been shut.
  void Abandon(const absl::Status& reason);
  // Queues the adverts that are owed.
  void Advertise();
  void OnPiece(Landing& landing, uint8_t rail, const Immediate& piece);
  void OnRekeyed(uint8_t rail);

 private:
  enum class Which { kUnadvertised, kAll };
  struct Question {
    int tag;
    Doubt doubt;
  };

  absl::StatusOr<Ticket> Enqueue(std::span<const Message> group) override;
  void Advance(Instant now) override;
  bool unhindered() const override { return open(); }

  bool open() const { return !stopped() && !immediates_in_all_ && !peer().loss; }
  bool full() const { return receives_.size() - failures_reported_ == kReceivesPerComm; }
  void Post(Incoming& receive, size_t index, ReceiveLane& lane, const Message& buffer);
  void TakeEarly(Incoming& receive, size_t index, ReceiveLane& lane, const Message& buffer);
  void AdvertiseSoon();
  bool OnEager(int tag, std::span<const std::byte> body);
  bool KeepEarly(ReceiveLane& lane, EagerHeader header, std::span<const std::byte> message);
  bool OnWritten(int tag, std::span<const std::byte> body);
  bool OnWant(int tag, std::span<const std::byte> body);
  bool OnDoubt(int tag, std::span<const std::byte> body);
  void AnswerDoubts(Instant now);
  Landing* FindDoubted(const Question& question);
  bool OnSum(int tag, std::span<const std::byte> body);
  // Takes the sum off the message, and stops the comm if it is wrong. False if there is none.
  [[gnu::noinline]] bool CheckEager(std::span<const std::byte>& message);
  void SendAdvert(Landing& landing);
  static void Fill(Incoming& receive, uint32_t& size, std::span<std::byte> buffer,
                   std::span<const std::byte> message);
  [[gnu::cold]] static void NoteTooLong(Incoming& receive, size_t buffer_size);
  void FinishWritten(Landing& landing);
  void Finish(ReceiveLane::LandingHandle landing);
  static void CountFinished(Incoming& receive) {
    if (--receive.unfinished != 0) return;
    receive.outcome = receive.failure.ok() ? Request::Outcome::kDone : Request::Outcome::kFailed;
  }
  void GiveUp(Which buffers, const absl::Status& reason);
  void FailUnfinished(const absl::Status& reason);

  // Failed ones stay until the comm goes, so that testing one again is safe.
  Roster<Incoming> receives_;
  size_t failures_reported_ = 0;
  Lanes<ReceiveLane> lanes_;
  size_t buffers_ = 0;
  uint32_t immediates_seen_ = 0;
  // Once the sender has halted.
  std::optional<uint32_t> immediates_in_all_;
  // As far as the sender has said.
  uint32_t immediates_sent_ = 0;
  Arrears arrears_;

  std::vector<Question> questions_;
  // When they may be answered, unless a fence begins.
  std::optional<Instant> answers_due_;
  Sums sums_;
};

}  // namespace weft::rdma
