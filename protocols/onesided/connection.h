#pragma once

#include <memory>
#include <optional>

#include "protocols/onesided/initiator.h"
#include "protocols/onesided/messenger.h"
#include "protocols/onesided/responder.h"

namespace weft::onesided {

// Another transport, or this one. To users it is only a name.
class Peer : Pinned {
 public:
  explicit Peer(link::EndpointId endpoint) : id(endpoint) {}

  const link::EndpointId id;
  // From its card, once it has been added.
  std::optional<link::Handle> handle;
  bool added = false;
  // Null until either side uses the other. It then stays until the peer is lost, even if that is
  // removed, as both sides' counts must stay in step.
  std::unique_ptr<Connection> connection;
};

// All that goes on with one peer. Each side dials before its first request or message, and serves
// the other's only once that has dialed.
class Connection final : public link::Waiter {
 public:
  Connection(Workspace& workspace, Peer& user, std::shared_ptr<link::Peer> remote);
  ~Connection() override {
    if (peer().dossier != nullptr) HandIn(peer().dossier->counts);
  }

  Peer& user() const { return user_; }
  Messenger& messenger() { return messenger_; }
  Initiator& initiator() { return initiator_; }

  // Whether it can take requests and messages, now or once it is connected.
  bool usable() const { return dial_ != Dial::kNotYet && failure_.ok() && !peer().loss; }
  // Dials if need be, and says why it is not usable.
  absl::Status Prepare();
  absl::Status OnAccepted(std::span<const std::byte> terms);
  void OnDialedByPeer() { serves_ = true; }

  // A caller that only retries must still learn of a peer that has died.
  void NoteRefusedSend() {
    messenger_.NoteRefusal();
    workspace_.facilities.link.KeepWatch(peer());
  }

  void OnRecord(const link::Record& record);
  // Has Attend called after the next poll.
  void Schedule() {
    if (!std::exchange(scheduled_, true)) workspace_.to_attend.Add(this);
  }
  void OnPeerLost() override { Schedule(); }
  void Attend(Instant now);
  // Ends our operations and messages, each as soon as the provider has no part of it.
  void Fail(const absl::Status& reason);
  void BeforeGoodbye() { responder_.ReportServed(); }

  bool busy() const { return initiator_.unfinished() != 0 || messenger_.waiting() != 0; }
  // Whether it will never have anything more to do.
  bool spent() { return peer().loss && !scheduled_ && !busy() && !initiator_.mover().has_pieces(); }

  // Names the peer in a failure, and logs that unless it is the same as the last.
  absl::Status Report(const absl::Status& failure);
  void Survey(link::Wait& wait, Instant now) override;
  void HandIn(telemetry::Counts& counts) override;

 private:
  enum class Dial { kNotYet, kRinging, kAccepted, kOver };

  void OnMessage(const link::Record& record);
  void FollowDial();
  void OnLoss(const link::Loss& loss, Instant now);

  Workspace& workspace_;
  Peer& user_;
  Line line_;
  Messenger messenger_{line_};
  Initiator initiator_;
  Responder responder_;
  Dial dial_ = Dial::kNotYet;
  bool serves_ = false;
  bool scheduled_ = false;
  bool loss_announced_ = false;
  absl::Status failure_;
  absl::Status last_failure_;
  absl::Status last_report_;
};

}  // namespace weft::onesided
