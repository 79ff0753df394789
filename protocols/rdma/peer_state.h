#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "protocols/base/credits.h"
#include "protocols/rdma/shared_state.h"

namespace weft::rdma {

class Receiver;
class Sender;

// State shared by all comms with one peer: credits in both directions, the rendezvous writer, and
// the records to piggyback on the next packet. Not thread-safe.
class PeerState : NonMovable, public std::enable_shared_from_this<PeerState> {
 public:
  PeerState(SharedState& shared, control::Peer& peer)
      : shared_(shared),
        peer_(peer.shared_from_this()),
        writer_(shared.resources, shared.rndv, peer) {}

  const std::shared_ptr<control::Peer>& peer() const { return peer_; }

  // The first message after a poll is sent at once, and so is the first CTS. Later ones share a
  // packet, which is sent at the next poll or when one of its sends is tested.
  // SendNowIfFirstMessage returns whether the message was the first.
  bool is_first_message_of_poll() const {
    return last_message_poll_ != shared_.resources.engine.polls();
  }
  void NoteFirstMessageSent() { last_message_poll_ = shared_.resources.engine.polls(); }
  bool SendNowIfFirstMessage() { return SendNowOncePerPoll(last_message_poll_); }
  void SendNowIfFirstCts() { SendNowOncePerPoll(last_cts_poll_); }

  // Send side. The peer's first connection sets the number of credits.
  void InitCredits(const ConnParams& conn_params) { credits_.Init(conn_params.credits); }
  bool TakeCredit() { return credits_.TryConsume(); }
  // Schedules `sender` when the peer returns credits.
  void AwaitCredit(Sender& sender);
  void OnCreditReturn(const control::Record& record);
  RndvWriter& writer() { return writer_; }
  // Progresses the writer now, and again after each poll while it has unposted work.
  void ProgressWrites();
  // Called from SharedState::deferred_peers.
  void RunDeferred() {
    progress_scheduled_ = false;
    ProgressWrites();
  }

  // Receive side. Charges a credit for an unexpected message. False if the peer has exceeded its
  // limit.
  bool HoldCredit() {
    if (credits_held_ == shared_.conn_params.credits) return false;
    ++credits_held_;
    return true;
  }
  void ReleaseHeldCredit() {
    --credits_held_;
    AddCreditToReturn();
  }
  void AddCreditToReturn() {
    if (++credits_to_return_ >= shared_.conn_params.credits / 4) [[unlikely]] {
      PiggybackCredits();
    }
  }
  void ScheduleCreditReturn();
  // Lets `receiver` add its pending CTS records to the next packet, without causing one to be sent.
  void RequestPiggyback(Receiver& receiver);
  void AddPiggybackRecords();

  // Removes a comm that is being destroyed from the wait lists.
  void Unlink(const Sender& sender);
  void Unlink(const Receiver& receiver);

 private:
  bool SendNowOncePerPoll(uint64_t& last_poll) {
    const WorkerResources& resources = shared_.resources;
    if (last_poll == resources.engine.polls()) return false;
    last_poll = resources.engine.polls();
    resources.control_plane.sender().SendNow(*peer_);
    return true;
  }
  void PiggybackCredits();

  SharedState& shared_;
  const std::shared_ptr<control::Peer> peer_;
  uint64_t last_message_poll_ = UINT64_MAX;
  uint64_t last_cts_poll_ = UINT64_MAX;

  Credits credits_;
  std::vector<Sender*> awaiting_credit_;
  RndvWriter writer_;
  bool progress_scheduled_ = false;

  uint32_t credits_held_ = 0;
  uint32_t credits_to_return_ = 0;
  std::vector<Receiver*> awaiting_piggyback_;
};

}  // namespace weft::rdma
