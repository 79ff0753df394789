#include "protocols/onesided/connection.h"

#include <utility>

#include "protocols/station.h"

namespace weft::onesided {

using link::RecordType;

Connection::Connection(Workspace& workspace, Peer& user, std::shared_ptr<link::Peer> remote)
    : Waiter(std::move(remote)),
      workspace_(workspace),
      user_(user),
      line_(workspace.facilities, peer()),
      initiator_(workspace, *this, line_),
      responder_(workspace.facilities, workspace.regions, line_) {}

absl::Status Connection::Prepare() {
  if (dial_ == Dial::kNotYet && !peer().loss) {
    dial_ = Dial::kRinging;
    FollowDial();
    Schedule();
  }
  if (const std::optional<link::Loss>& loss = peer().loss; loss && failure_.ok())
    return Report(loss->status);
  return failure_.ok() ? failure_ : Report(failure_);
}

absl::Status Connection::OnAccepted(std::span<const std::byte> terms) {
  WEFT_RETURN_IF_ERROR(initiator_.OnConnected(terms));
  messenger_.OnConnected(*workspace_.mail);
  dial_ = Dial::kAccepted;
  return absl::OkStatus();
}

void Connection::OnRecord(const link::Record& record) {
  initiator_.requester().OnServed(record.value);
  if (peer().loss) return;
  switch (record.type) {
    case RecordType::kMessage:
      if (!serves_) break;
      return OnMessage(record);
    case RecordType::kMessageCredit:
      if (dial_ < Dial::kAccepted || !failure_.ok()) break;
      return messenger_.OnCredit(record, *workspace_.mail);
    case RecordType::kServed:
      return;
    case RecordType::kResult:
      return initiator_.requester().OnResult(record);
    case RecordType::kKey:
      return initiator_.mover().OnKey(record);
    default:
      if (!serves_) break;
      responder_.OnRequest(record);
      return Schedule();
  }
  line_.Condemn("a record before it was connected");
}

void Connection::Attend(Instant now) {
  scheduled_ = false;
  if (dial_ == Dial::kRinging || dial_ == Dial::kAccepted) FollowDial();
  if (const std::optional<link::Loss>& loss = peer().loss) return OnLoss(*loss, now);
  bool again = initiator_.mover().Pump();
  again |= responder_.Attend();
  if (again || dial_ == Dial::kRinging) Schedule();
}

absl::Status Connection::Report(const absl::Status& failure) {
  if (failure == last_failure_) return last_report_;
  const Facilities& facilities = workspace_.facilities;
  last_failure_ = failure;
  last_report_ = Annotate(
      absl::StrCat("one-sided access to ", peer().name, " over ", facilities.device_name), failure);
  if (absl::IsCancelled(failure)) return last_report_;
  facilities.meter.OnError("access failed", &peer(), failure);
  facilities.meter.BeforeReturningError();
  facilities.log.Failure(last_report_);
  return last_report_;
}

void Connection::Survey(link::Wait& wait, Instant now) {
  using enum telemetry::Awaits;
  const uint32_t delivered = initiator_.mover().pieces_delivered();
  const telemetry::Backlog operations = initiator_.Survey(now);
  const telemetry::Backlog messages = messenger_.Survey(now);
  wait.sends += static_cast<uint32_t>(operations.requests + messages.requests);
  NoteWaiting(dial_ == Dial::kRinging ? kConnect : kDelivery, operations);
  NoteWaiting(dial_ == Dial::kRinging ? kConnect : kReceive, messages);
  wait.posted += delivered;
  wait.arrived += delivered;
  wait.presence |= workspace_.watches_peers && user_.added;
  wait.exposed |= serves_ && workspace_.regions.any_exposed();
}

void Connection::HandIn(telemetry::Counts& counts) {
  counts.sent += std::exchange(line_.sent, {});
  counts.received += std::exchange(line_.received, {});
}

void Connection::OnMessage(const link::Record& record) {
  const bool listed = messenger_.has_uncollected();
  messenger_.OnMessage(record, user_.added ? &user_ : nullptr, *workspace_.mail);
  if (!listed && messenger_.has_uncollected()) workspace_.with_mail.push_back(this);
}

// Connect returns a null comm both while pending and on success, so `connect_state_` tells the two
// apart. One more call after the accept makes the connection manager drop its pending entry.
void Connection::FollowDial() {
  if (!user_.handle) return;
  const absl::Status status =
      workspace_.facilities.station.handshake().Connect(*user_.handle).status();
  if (!status.ok() || dial_ == Dial::kAccepted) dial_ = Dial::kOver;
  if (!status.ok() && !peer().loss) Fail(status);
}

void Connection::OnLoss(const link::Loss& loss, Instant now) {
  Fail(loss.status);
  if (!std::exchange(loss_announced_, true) && workspace_.watches_peers && user_.added &&
      !peer().said_goodbye) {
    workspace_.mail->Add({workspace_.on_peer_lost, &user_, Report(loss.status)});
  }
  if (initiator_.unfinished() == 0) return;
  if (now - loss.when >= kGraceAfterLoss) initiator_.mover().GiveUpPosted();
  Schedule();
}

void Connection::Fail(const absl::Status& reason) {
  failure_.Update(reason);
  messenger_.Fail(messenger_.waiting() != 0 ? Report(failure_) : failure_, *workspace_.mail);
  initiator_.Fail(failure_);
}

}  // namespace weft::onesided
