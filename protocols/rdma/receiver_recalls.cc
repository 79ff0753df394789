// What a receiver does about GPU memory, into which the CPU cannot copy an eager message.

#include <utility>

#include "protocols/rdma/receiver.h"

namespace weft::rdma {

// At once, as a recall costs two more trips and needs its sender to be there still.
void Receiver::NoteGpuMemory() {
  if (has_gpu_memory_) return;
  TellOfGpuMemory();
  link().Hurry(peer());
}

void Receiver::TellOfGpuMemory() {
  has_gpu_memory_ = true;
  if (advertises_all()) return;
  AdvertiseAll();
  link().Send(peer(), {link::RecordType::kGpuMemory, token()});
  partner().ReturnCreditsSoon();
}

void Receiver::Recall(Incoming& receive, uint32_t& size, const Message& buffer, Credit credit,
                      size_t message_size) {
  size = static_cast<uint32_t>(message_size);
  if (message_size > buffer.bytes.size()) NoteTooLong(receive, buffer.bytes.size());
  if (message_size == 0 || message_size > buffer.bytes.size()) return CountFinished(receive);

  const link::Features features = features_ & ~kEagerFeature;
  Receiver& stand_in = workspace_.open_stand_in(partner().shared_from_this(), features);
  link().Send(peer(), {link::RecordType::kRecall, stand_in.token(), features,
                       BytesOf(rdma::Recall{token(), credit})});
  const Message untagged{buffer.bytes, 0, buffer.registration};
  const absl::StatusOr<Ticket> ticket = stand_in.Submit({&untagged, 1});
  recalls_.push_back({receive, size, stand_in,
                      ticket.ok() ? &static_cast<Incoming&>(ticket->request()) : nullptr});
  Schedule();
  if (ticket.ok()) return;
  receive.failure.Update(ticket.status());
  CountFinished(receive);
}

void Receiver::AttendToRecalls() {
  recalls_.remove_if([this](Recalled& recalled) { return AttendTo(recalled); });
  if (!recalls_.empty()) Schedule();
}

bool Receiver::AttendTo(Recalled& recalled) {
  if (const Incoming* again = recalled.again) {
    if (!again->finished()) return false;
    recalled.size = again->sizes[0];
    recalled.receive.failure.Update(Annotate(
        "a small message came before its GPU buffer was posted, and could not be fetched again",
        again->failure));
    CountFinished(recalled.receive);
    recalled.again = nullptr;
  }
  recalled.stand_in.Stop(absl::CancelledError("the recall has ended"));
  if (recalled.stand_in.LendsBuffers()) return false;
  recalled.stand_in.Release();
  return true;
}

}  // namespace weft::rdma
