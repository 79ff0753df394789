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
    case Rejection::kOtherProtocol:
      return absl::FailedPreconditionError("the peer uses another protocol");
  }
  return absl::UnavailableError("the peer refused");
}

}  // namespace

Listener& Handshake::Listen(std::span<std::byte, link::kHandleSize> handle) {
  const link::Token token{RandomWord()};
  fabric::Endpoint& endpoint = facilities_.endpoint;
  link::EncodeHandle({protocol_.id(), std::string(endpoint.device().profile.provider),
                      facilities_.link.id(), token, endpoint.addresses().own().bytes},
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
  return Annotate(
      absl::StrCat("to ", dial.peer->name, " over ", facilities_.endpoint.device().name),
      std::get<Failed>(dial.state).status);
}

absl::StatusOr<Comm*> Handshake::Accept(Listener& listener) {
  if (std::holds_alternative<Listener::Waiting>(listener.state)) return nullptr;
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
  WEFT_RETURN_IF_ERROR(link::CheckCompatible(handle, protocol_.id(),
                                             facilities_.endpoint.device().profile.provider));
  WEFT_ASSIGN_OR_RETURN(auto peer, facilities_.link.Meet(handle.endpoint, {handle.address}));
  facilities_.link.Send(
      *peer, {RecordType::kConnect, handle.token, static_cast<uint32_t>(protocol_.id())});
  dials_.emplace(handle.token, Dial{std::move(peer), Dialing{now}});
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
  if (const auto& loss = dial.peer->loss) dial.state = Failed{loss->status};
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
  if (record.value != static_cast<uint32_t>(protocol_.id())) {
    return reject(Rejection::kOtherProtocol);
  }
  const Protocol::Acceptance acceptance = protocol_.OpenReceiver(peer, record.token);
  listener.state = Listener::Connected{&acceptance.receiver};
  facilities_.link.Send(peer, {RecordType::kAccept, record.token, 0, acceptance.terms});
}

void Handshake::OnAnswer(link::Peer& peer, const link::Record& record) {
  const auto found = dials_.find(record.token);
  if (found == dials_.end()) return;
  Dial& dial = found->second;
  if (dial.peer.get() != &peer || !std::holds_alternative<Dialing>(dial.state)) return;
  if (record.type == RecordType::kReject) {
    dial.state = Failed{Explain(static_cast<Rejection>(record.value))};
  } else if (auto sender = protocol_.OpenSender(peer, record.token, record.body); sender.ok()) {
    dial.state = Established{*sender};
  } else {
    dial.state = Failed{sender.status()};
  }
}

}  // namespace weft
