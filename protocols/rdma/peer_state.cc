#include "protocols/rdma/peer_state.h"

#include "protocols/rdma/receiver.h"
#include "protocols/rdma/sender.h"

namespace weft::rdma {

void PeerState::AwaitCredit(Sender& sender) {
  if (!std::exchange(sender.in_peer_list, true)) awaiting_credit_.push_back(&sender);
}

void PeerState::OnCreditReturn(const control::Record& record) {
  credits_.Replenish(record.value);
  for (Sender* sender : awaiting_credit_) {
    sender->in_peer_list = false;
    sender->Schedule();
  }
  awaiting_credit_.clear();
}

void PeerState::ProgressWrites() {
  if (!writer_.Progress() || std::exchange(progress_scheduled_, true)) return;
  shared_.deferred_peers.Add(shared_from_this());
}

// Credit returns are piggybacked once 25% are owed. At 50%, a packet is sent just for them.
void PeerState::PiggybackCredits() {
  control::RecordSender::RequestPiggyback(*peer_);
  if (credits_to_return_ >= shared_.conn_params.credits / 2) ScheduleCreditReturn();
}

void PeerState::ScheduleCreditReturn() {
  if (credits_to_return_ == 0) return;
  control::RecordSender::RequestPiggyback(*peer_);
  shared_.resources.control_plane.sender().ScheduleSend(*peer_);
}

void PeerState::RequestPiggyback(Receiver& receiver) {
  if (!std::exchange(receiver.in_peer_list, true)) awaiting_piggyback_.push_back(&receiver);
  control::RecordSender::RequestPiggyback(*peer_);
}

void PeerState::AddPiggybackRecords() {
  for (Receiver* receiver : awaiting_piggyback_) {
    receiver->in_peer_list = false;
    receiver->SendPendingCts();
  }
  awaiting_piggyback_.clear();
  if (credits_to_return_ == 0) return;
  shared_.resources.control_plane.sender().Send(
      *peer_,
      {.type = control::RecordType::kCreditReturn, .value = std::exchange(credits_to_return_, 0)});
}

void PeerState::Unlink(const Sender& sender) {
  if (sender.in_peer_list) std::erase(awaiting_credit_, &sender);
}

void PeerState::Unlink(const Receiver& receiver) {
  if (receiver.in_peer_list) std::erase(awaiting_piggyback_, &receiver);
}

}  // namespace weft::rdma
