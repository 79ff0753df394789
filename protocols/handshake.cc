#include "protocols/handshake.h"

#include <utility>

#include "core/random.h"

namespace weft {
namespace {

using link::RecordType;
using link::Rejection;

absl::Status Explain(Rejection rejection) {
  switch (rejection) {
    case Rejection::kNoListener:
      return absl::UnavailableError("the peer no longer listens on this handle");
    case Rejection::kAlreadyConnected:
      return absl::FailedPreconditionError("this handle has already been connected to");
    case Rejection::kOtherDialect:
      return absl::FailedPreconditionError("the peer uses another protocol or maxRecvs");
  }
  return absl::UnavailableError("the peer refused");
}

}  // namespace

Listener& Handshake::Listen(std::span<std::byte, link::kHandleSize> handle) {
  const link::Token token{RandomWord()};
  link::EncodeHandle({link::kWireVersions, dialect_, std::string(provider()), facilities_.link.id(),
                      token, facilities_.link.ControlAddresses()},
                     handle);
  return listeners_.emplace(token, Listener{facilities_.station, token, {}}).first->second;
}

absl::StatusOr<Comm*> Handshake::Connect(const link::Handle& handle, Instant now) {
  const auto found = dials_.find(handle.token);
  if (found == dials_.end()) {
    WEFT_RETURN_IF_ERROR(StartDial(handle, now));
    return nullptr;
  }
  GiveUpIfOverdue(found->second, now);
  if (std::holds_alternative<Dialing>(found->second.state)) return nullptr;

  const Dial dial = std::move(dials_.extract(found).mapped());
  if (const auto* established = std::get_if<Established>(&dial.state)) return established->sender;
  return Annotate(absl::StrCat("to ", dial.peer->name, " over ", facilities_.device_name),
                  std::get<Failed>(dial.state).status);
}

absl::StatusOr<Comm*> Handshake::Accept(Listener& listener) {
  if (std::holds_alternative<Listener::Waiting>(listener.state)) return nullptr;
  if (const auto* failed = std::get_if<Listener::Failed>(&listener.state)) return failed->status;
  const auto before = std::exchange(listener.state, Listener::Accepted{});
  if (const auto* connected = std::get_if<Listener::Connected>(&before)) return connected->receiver;
  return absl::FailedPreconditionError("this listener has already accepted its one connection");
}

void Handshake::Close(Listener& listener) {
  if (const auto* connected = std::get_if<Listener::Connected>(&listener.state)) {
    connected->receiver->Stop(absl::CancelledError("the listener was closed"));
    connected->receiver->Release();
  }
  listeners_.erase(link::Token{listener.token});
}

void Handshake::OnRecord(link::Peer& peer, const link::Record& record) {
  if (record.type == RecordType::kConnect) {
    OnConnect(peer, record);
  } else if (record.type == RecordType::kAccept || record.type == RecordType::kReject) {
    OnAnswer(peer, record);
  } else {
    protocol_.OnRecord(peer, record);
  }
}

absl::Status Handshake::StartDial(const link::Handle& handle, Instant now) {
  WEFT_RETURN_IF_ERROR(link::CheckProvider(handle, dialect_, provider()));
  // Even a peer of another dialect is called, so that its accept fails too and does not wait.
  auto peer = facilities_.link.Dial(handle);
  facilities_.link.Send(
      *peer, {RecordType::kConnect, handle.token, protocol_.features(), BytesOf(dialect_)});
  dials_.emplace(handle.token, Dial{std::move(peer), Dialing{now, handle.dialect}});
  return absl::OkStatus();
}

void Handshake::GiveUpIfOverdue(Dial& dial, Instant now) {
  const auto* dialing = std::get_if<Dialing>(&dial.state);
  if (dialing == nullptr) return;
  const Duration timeout = facilities_.settings.peer_timeout;
  if (timeout != Duration::zero() && now - dialing->since > timeout) {
    facilities_.link.Lose(*dial.peer,
                          absl::UnavailableError(absl::StrCat(
                              "it did not answer a connect within ", FormatDuration(timeout),
                              " (WEFT_PEER_TIMEOUT); it has exited, or this NIC cannot reach it")));
  }
  if (const auto& loss = dial.peer->loss) {
    // A mismatch is the likelier reason for which the peer has left.
    absl::Status status = link::CheckDialect(dialing->their_dialect, dialect_);
    status.Update(loss->status);
    dial.state = Failed{status};
  }
}

void Handshake::OnConnect(link::Peer& peer, const link::Record& record) {
  const auto reject = [&](Rejection why) {
    facilities_.link.Send(peer, {RecordType::kReject, record.token, static_cast<uint32_t>(why)});
  };
  const auto found = listeners_.find(record.token);
  if (found == listeners_.end()) return reject(Rejection::kNoListener);
  Listener& listener = found->second;
  if (!std::holds_alternative<Listener::Waiting>(listener.state)) {
    return reject(Rejection::kAlreadyConnected);
  }
  auto body = record.body;
  const auto theirs = Consume<link::Dialect>(body);
  if (!theirs) return reject(Rejection::kOtherDialect);
  if (const absl::Status alike = link::CheckDialect(*theirs, dialect_); !alike.ok()) {
    listener.state = Listener::Failed{Annotate(absl::StrCat("from ", peer.name), alike)};
    return reject(Rejection::kOtherDialect);
  }
  const link::Features agreed = record.value & protocol_.features();
  const Protocol::Acceptance acceptance = protocol_.OpenReceiver(peer, record.token, agreed);
  listener.state = Listener::Connected{&acceptance.receiver};
  facilities_.link.Send(peer, {RecordType::kAccept, record.token, agreed, acceptance.terms});
}

void Handshake::OnAnswer(link::Peer& peer, const link::Record& record) {
  const auto found = dials_.find(record.token);
  if (found == dials_.end()) return;
  Dial& dial = found->second;
  const auto* dialing = std::get_if<Dialing>(&dial.state);
  if (dial.peer.get() != &peer || dialing == nullptr) return;
  if (const auto sender = OpenSender(peer, *dialing, record); sender.ok()) {
    dial.state = Established{*sender};
  } else {
    dial.state = Failed{sender.status()};
  }
}

absl::StatusOr<Comm*> Handshake::OpenSender(link::Peer& peer, const Dialing& dialing,
                                            const link::Record& answer) {
  WEFT_RETURN_IF_ERROR(link::CheckDialect(dialing.their_dialect, dialect_));
  if (answer.type == RecordType::kReject) return Explain(static_cast<Rejection>(answer.value));
  if (peer.paired.empty() || (answer.value & ~protocol_.features()) != 0) return MalformedAnswer();
  return protocol_.OpenSender(peer, answer.token, answer.value, answer.body);
}

}  // namespace weft
