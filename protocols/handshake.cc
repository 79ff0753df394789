#include "protocols/handshake.h"

#include <utility>

#include "core/random.h"
#include "protocols/station.h"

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
      return absl::FailedPreconditionError(
          "the peer uses another protocol, maxRecvs or NCCL_PROTO");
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

absl::StatusOr<Comm*> Handshake::Connect(const link::Handle& handle) {
  const auto found = dials_.find(handle.token);
  if (found == dials_.end()) {
    WEFT_RETURN_IF_ERROR(StartDial(handle));
    return nullptr;
  }
  FailIfLost(found->second);
  if (std::holds_alternative<Dialing>(found->second.state)) return nullptr;

  const Dial dial = std::move(dials_.extract(found).mapped());
  if (const auto* established = std::get_if<Established>(&dial.state)) return established->sender;
  return Annotate(absl::StrCat("to ", dial.peer->name, " over ", facilities_.device_name),
                  std::get<Failed>(dial.state).status);
}

absl::StatusOr<Comm*> Handshake::Accept(Listener& listener) {
  if (auto* waiting = std::get_if<Listener::Waiting>(&listener.state)) RemarkOnSilence(*waiting);
  FailIfLost(listener);
  if (listener.unanswered()) return nullptr;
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

void Handshake::OnCaller(link::Peer& peer, link::Token token) {
  const auto found = listeners_.find(token);
  if (found == listeners_.end()) return;
  auto& state = found->second.state;
  if (!std::holds_alternative<Listener::Waiting>(state)) return;
  state = Listener::Called{
      std::make_unique<link::Awaiting>(peer.shared_from_this(), &link::Wait::accepts)};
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

bool Handshake::UsesGpuMemory() const { return facilities_.station.UsesGpuMemory(); }

absl::Status Handshake::StartDial(const link::Handle& handle) {
  WEFT_RETURN_IF_ERROR(link::CheckProvider(handle, dialect_, provider()));
  // Connect even if the protocol parameters differ, so that the peer's accept fails instead of
  // hanging.
  auto peer = facilities_.link.Dial(handle);
  facilities_.link.Send(
      *peer, {RecordType::kConnect, handle.token, protocol_.features(), BytesOf(dialect_)});
  facilities_.link.KeepWatch(*peer);
  auto answer = std::make_unique<link::Awaiting>(peer, &link::Wait::connects);
  dials_.emplace(handle.token, Dial{std::move(peer), Dialing{handle.dialect, std::move(answer)}});
  return absl::OkStatus();
}

void Handshake::FailIfLost(Dial& dial) const {
  const auto* dialing = std::get_if<Dialing>(&dial.state);
  const std::optional<link::Loss>& loss = dial.peer->loss;
  if (dialing == nullptr || !loss) return;
  // If the parameters differ, that is probably why the peer left, so report the mismatch.
  absl::Status status = link::CheckDialect(dialing->their_dialect, dialect_);
  status.Update(loss->status);
  dial.state = Failed{status};
}

void Handshake::FailIfLost(Listener& listener) const {
  const auto* called = std::get_if<Listener::Called>(&listener.state);
  if (called == nullptr) return;
  const link::Peer& caller = called->caller->peer();
  if (!caller.loss) return;
  listener.state = Listener::Failed{Annotate(
      absl::StrCat("from ", caller.name, " over ", facilities_.device_name), caller.loss->status)};
}

void Handshake::RemarkOnSilence(Listener::Waiting& waiting) const {
  const Duration limit = facilities_.settings.stall_warning;
  const Instant now = Clock::now();
  if (!waiting.remark_at) waiting.remark_at = now + limit;
  if (limit == Duration::zero() || now < *waiting.remark_at) return;
  waiting.remark_at = Instant::max();
  const std::string text = absl::StrCat(
      "for ", FormatDuration(limit),
      " (WEFT_STALL_WARNING) no peer has connected to a listener on ", facilities_.device_name,
      "; the rank that should is late, has died, or cannot reach us");
  facilities_.meter.OnStall(nullptr, text);
  facilities_.log.Alert(text);
}

void Handshake::OnConnect(link::Peer& peer, const link::Record& record) {
  const auto reject = [&](Rejection why) {
    facilities_.link.Send(peer, {RecordType::kReject, record.token, static_cast<uint32_t>(why)});
  };
  const auto found = listeners_.find(record.token);
  if (found == listeners_.end()) return reject(Rejection::kNoListener);
  Listener& listener = found->second;
  const bool standing = std::holds_alternative<Listener::Standing>(listener.state);
  if (!standing && !listener.unanswered()) return reject(Rejection::kAlreadyConnected);
  auto body = record.body;
  const auto theirs = Consume<link::Dialect>(body);
  if (!theirs) return reject(Rejection::kOtherDialect);
  if (const absl::Status alike = link::CheckDialect(*theirs, dialect_); !alike.ok()) {
    if (!standing)
      listener.state = Listener::Failed{Annotate(absl::StrCat("from ", peer.name), alike)};
    return reject(Rejection::kOtherDialect);
  }
  const link::Features agreed = record.value & protocol_.features();
  const Protocol::Acceptance acceptance = protocol_.OpenReceiver(peer, record.token, agreed);
  if (!standing) listener.state = Listener::Connected{acceptance.receiver};
  facilities_.link.Send(peer, {RecordType::kAccept, record.token, agreed, acceptance.terms});
  // The peer's connect needs this record, however soon this rank finalizes.
  peer.confirmation.due_on_leaving = true;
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
