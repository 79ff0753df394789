#include "protocols/rdma/partner.h"

#include "protocols/rdma/receiver.h"
#include "protocols/rdma/sender.h"

namespace weft::rdma {

void Partner::AwaitCredit(Sender& sender) {
  if (!std::exchange(sender.listed_with_partner, true)) awaiting_credit_.push_back(&sender);
}

void Partner::OnCredit(const link::Record& record) {
  credits_.Refund(record.value);
  for (Sender* sender : awaiting_credit_) {
    sender->listed_with_partner = false;
    sender->Schedule();
  }
  awaiting_credit_.clear();
}

void Partner::Pump() {
  if (!writer_.Pump() || std::exchange(listed_to_pump_, true)) return;
  workspace_.to_pump.Add(shared_from_this());
}

// Credit returns are piggybacked once 25% are owed. At 50%, a packet is sent just for them.
void Partner::OfferCredits() {
  peer_->has_riders = true;
  if (credits_owed_ >= workspace_.terms.credits / 2) ReturnCreditsSoon();
}

void Partner::ReturnCreditsSoon() {
  if (credits_owed_ == 0) return;
  peer_->has_riders = true;
  workspace_.facilities.link.ScheduleFlush(*peer_);
}

void Partner::AwaitDeparture(Receiver& receiver) {
  if (!std::exchange(receiver.listed_with_partner, true)) awaiting_departure_.push_back(&receiver);
  peer_->has_riders = true;
}

void Partner::Depart() {
  for (Receiver* receiver : awaiting_departure_) {
    receiver->listed_with_partner = false;
    receiver->Advertise();
  }
  awaiting_departure_.clear();
  if (credits_owed_ == 0) return;
  workspace_.facilities.link.Send(
      *peer_, {.type = link::RecordType::kCredit, .value = std::exchange(credits_owed_, 0)});
}

void Partner::Forget(const Sender& sender) {
  if (sender.listed_with_partner) std::erase(awaiting_credit_, &sender);
}

void Partner::Forget(const Receiver& receiver) {
  if (receiver.listed_with_partner) std::erase(awaiting_departure_, &receiver);
}

}  // namespace weft::rdma
