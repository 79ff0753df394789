#pragma once

#include <memory>
#include <optional>

#include "protocols/onesided/initiator.h"
#include "protocols/onesided/messenger.h"
#include "protocols/onesided/responder.h"

namespace weft::onesided {

// Another transport, or this one. Users treat it as an opaque handle.
class Peer : Pinned {
 public:
  explicit Peer(link::EndpointId endpoint) : id(endpoint) {}

  const link::EndpointId id;
  // Decoded from the peer's WorkerAddress, once the peer has been added.
  std::optional<link::Handle> handle;
  bool added = false;
  // Null until either side uses the other. It then lives until the peer is lost, even if the user
  // removes the peer, because both sides' counters must stay in step.
  std::unique_ptr<Connection> connection;
};

// All one-sided traffic with one peer. Each side connects before its first request or message, and
// serves the other side only after that side has connected.
class Connection final : public link::Waiter {
 public:
  Connection(Workspace& workspace, Peer& user, std::shared_ptr<link::Peer> remote);
  ~Connection() override {
    if (peer().dossier != nullptr) HandIn(peer().dossier->counts);
  }

  Peer& user() const { return user_; }
  Messenger& messenger() { return messenger_; }
  Initiator& initiator() { return initiator_; }

  // Whether requests and messages are accepted. They are queued until the connect completes.
  bool usable() const { return dial_ != Dial::kNotYet && failure_.ok() && !peer().loss; }
  // Starts connecting on first use. Returns the reason if the connection is not usable.
  absl::Status Prepare();
  absl::Status OnAccepted(std::span<const std::byte> terms);
  void OnDialedByPeer() { serves_ = true; }

  // Monitors the peer, so that a caller that only retries on kBusy still learns of its death.
  void NoteRefusedSend() {
    messenger_.NoteRefusal();
    workspace_.facilities.link.KeepWatch(peer());
  }

  void OnRecord(const link::Record& record);
  // Makes RunDeferred run after the next poll.
  void Schedule() {
    if (!std::exchange(scheduled_, true)) workspace_.to_attend.Add(this);
  }
  void OnPeerLost() override { Schedule(); }
  void Attend(Instant now);
  // Fails our messages and operations, each as soon as the provider holds no stripe of it.
  void Fail(const absl::Status& reason);
  void BeforeGoodbye() { responder_.ReportServed(); }

  bool busy() const { return initiator_.unfinished() != 0 || messenger_.waiting() != 0; }
  // Whether the peer is lost and no work remains, so that the connection can be destroyed.
  bool spent() { return peer().loss && !scheduled_ && !busy() && !initiator_.mover().has_pieces(); }

  // Returns `failure` annotated with the peer's name, and logs it unless it repeats the last one.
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
