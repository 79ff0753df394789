#include "protocols/rdma/partner.h"

#include <algorithm>

#include "protocols/rdma/receiver.h"

namespace weft::rdma {

void Partner::Fund(const Terms& terms) {
  if (funds_) return;
  funds_ = credits_ = terms.credits;
  if (terms.may_recall != 0) keepsakes_ = std::make_unique<Keepsakes>();
}

void Partner::AwaitCredit(Stream& stream) {
  if (!std::exchange(stream.listed_with_partner, true)) awaiting_credit_.push_back(&stream);
}

void Partner::OnCredit(const link::Record& record) {
  auto body = record.body;
  const uint32_t credits = keepsakes_
                               ? keepsakes_->Release(Consume<CreditSet>(body).value_or(CreditSet()))
                               : record.value;
  credits_ += std::min(credits, funds_.value_or(0) - credits_);
  for (Stream* stream : awaiting_credit_) {
    stream->listed_with_partner = false;
    stream->Schedule();
  }
  awaiting_credit_.clear();
}

void Partner::Pump() {
  if (!writer_.Pump() || std::exchange(listed_to_pump_, true)) return;
  workspace_.partners_to_pump.push_back(shared_from_this());
  *workspace_.wants_service = true;
}

// From a quarter on they take a free ride, and from a half on they are worth a packet.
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
  const CreditSet numbers = std::exchange(numbers_owed_, {});
  workspace_.facilities.link.Send(
      *peer_,
      {.type = link::RecordType::kCredit,
       .value = std::exchange(credits_owed_, 0),
       .body = BytesOf(numbers).first(workspace_.terms.may_recall != 0 ? sizeof(numbers) : 0)});
}

void Partner::Enlist(Stream& stream) {
  stream.place = streams_.size();
  streams_.push_back(&stream);
}

void Partner::Forget(const Stream& stream) {
  streams_.back()->place = stream.place;
  streams_[stream.place] = streams_.back();
  streams_.pop_back();
  if (!stream.listed_with_partner) return;
  std::erase(awaiting_credit_, &stream);
  std::erase(awaiting_departure_, &stream);
}

}  // namespace weft::rdma
