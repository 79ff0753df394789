#pragma once

#include <optional>
#include <vector>

#include "protocols/arrears.h"
#include "protocols/rdma/receive_lane.h"
#include "protocols/rdma/stream.h"
#include "protocols/rdma/sums.h"

namespace weft::rdma {

// Sends a CTS for every buffer that may need a rendezvous write, and copies eager messages into
// place.
//
// A CTS cannot be revoked. Its buffer stays posted until it is filled, or until the sender's close
// record has arrived, along with all the immediates that the record counts.
class Receiver final : public Stream {
 public:
  Receiver(Workspace& workspace, std::shared_ptr<Partner> partner, link::Token token,
           link::Features features);
  ~Receiver() override { partner().Forget(*this); }

  Blame Receive(std::byte* data, size_t size, int tag, Registration* registration,
                void*& ticket) noexcept override;
  Blame Test(Verdict verdict, Request& request) noexcept override;
  Ticket PostAtOnce(const Message& buffer);
  // Frees a request that completed successfully, and reports its sizes.
  Blame Recycle(Request& request, Verdict verdict);

  Blame Retire(Request& request, Verdict verdict) override;
  bool HasQueued() const override { return false; }
  void Stop(const absl::Status& reason) override;
  bool LendsBuffers() const override { return buffers_ != 0; }
  bool OwesDelivery() const override { return false; }
  void Survey(link::Wait& wait, Instant now) override;

  // Returns false if the record is malformed.
  [[nodiscard]] bool OnRecord(const link::Record& record);
  // Fails every buffer, as no write can land any more.
  void Abandon(const absl::Status& reason);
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
  // Strips the CRC from `message`, and stops the comm on a mismatch. False if the CRC is missing.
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

  // Failed requests stay until the comm is destroyed, so that testing them again is safe.
  Roster<Incoming> receives_;
  size_t failures_reported_ = 0;
  Lanes<ReceiveLane> lanes_;
  size_t buffers_ = 0;
  uint32_t immediates_seen_ = 0;
  // The sender's total of immediates. Set once the sender has closed.
  std::optional<uint32_t> immediates_in_all_;
  // The latest count of immediates that the sender has reported.
  uint32_t immediates_sent_ = 0;
  Arrears arrears_;

  std::vector<Question> questions_;
  // When `queries_` may be answered. An endpoint reset postpones this.
  std::optional<Instant> answers_due_;
  Sums sums_;
};

}  // namespace weft::rdma
