#include "protocols/base/connection_manager.h"

#include <string>
#include <utility>

#include "core/random.h"
#include "core/units.h"

namespace weft {

absl::StatusOr<Listener*> ConnectionManager::Listen(
    std::span<std::byte, control::kHandleSize> handle) {
  return resources_.engine.RunLocked([&]() -> absl::StatusOr<Listener*> {
    WEFT_RETURN_IF_ERROR(resources_.engine.failure());
    resources_.close_budget.Reset();
    const control::ConnId conn_id{RandomU64()};
    control::EncodeHandle(resources_.control_plane.MakeHandle(resources_.params, conn_id), handle);
    return &listeners_.emplace(conn_id, Listener{*this, conn_id, {}}).first->second;
  });
}

absl::StatusOr<Comm*> ConnectionManager::Connect(const control::ConnectHandle& handle) {
  return resources_.engine.RunLocked([&] {
    resources_.close_budget.Reset();
    absl::StatusOr<Comm*> comm = AdvanceConnect(handle);
    if (comm.ok() && *comm == nullptr) resources_.engine.Poll();
    return HandOut(std::move(comm));
  });
}

absl::StatusOr<Comm*> ConnectionManager::Accept(Listener& listener) {
  return resources_.engine.RunLocked([&] {
    if (listener.awaiting_connect()) resources_.engine.Poll();
    return HandOut(AdvanceAccept(listener));
  });
}

void ConnectionManager::Close(Listener& listener) {
  resources_.engine.RunLocked([&] {
    if (const auto* connected = std::get_if<Listener::Connected>(&listener.state)) {
      connected->receiver->Stop(absl::CancelledError("the listener was closed"));
      connected->receiver->Release();
    }
    listeners_.erase(control::ConnId{listener.conn_id});
  });
}

void ConnectionManager::OnConnectHint(control::Peer& peer, control::ConnId conn_id) {
  const auto found = listeners_.find(conn_id);
  if (found == listeners_.end()) return;
  auto& state = found->second.state;
  if (!std::holds_alternative<Listener::Waiting>(state)) return;
  state = Listener::PeerSeen{std::make_unique<control::PendingControlOp>(
      peer.shared_from_this(), &control::PendingOps::accepts)};
}

void ConnectionManager::OnRecord(control::Peer& peer, const control::Record& record) {
  record.type == control::RecordType::kConnect ? OnConnect(peer, record)
                                               : OnConnectReply(peer, record);
}

absl::StatusOr<Comm*> ConnectionManager::AdvanceConnect(const control::ConnectHandle& handle) {
  const auto found = pending_connects_.find(handle.conn_id);
  if (found == pending_connects_.end()) {
    WEFT_RETURN_IF_ERROR(StartConnect(handle));
    return nullptr;
  }
  FailIfLost(found->second);
  if (std::holds_alternative<Connecting>(found->second.state)) return nullptr;
  const PendingConnect pending = std::move(pending_connects_.extract(found).mapped());
  if (const auto* done = std::get_if<Established>(&pending.state)) return done->sender;
  return Annotate(absl::StrCat("to ", pending.peer->name(), " over ", resources_.device_name),
                  std::get<Failed>(pending.state).status);
}

absl::StatusOr<Comm*> ConnectionManager::AdvanceAccept(Listener& listener) {
  if (auto* waiting = std::get_if<Listener::Waiting>(&listener.state)) WarnIfNoPeer(*waiting);
  FailIfLost(listener);
  if (listener.awaiting_connect()) return nullptr;
  if (const auto* failed = std::get_if<Listener::Failed>(&listener.state)) return failed->status;
  const auto before = std::exchange(listener.state, Listener::Accepted{});
  if (const auto* connected = std::get_if<Listener::Connected>(&before)) return connected->receiver;
  return absl::FailedPreconditionError("this listener has already accepted its one connection");
}

absl::StatusOr<Comm*> ConnectionManager::HandOut(absl::StatusOr<Comm*> comm) {
  WEFT_RETURN_IF_ERROR(resources_.engine.failure());
  if (!comm.ok()) {
    resources_.stats.OnError("connection failed", nullptr, comm.status());
    resources_.stats.BeforeReturningError();
  } else if (Comm* opened = *comm) {
    opened->MarkOpen(open_comms_);
    resources_.stats.RecordEvent(opened->direction() == Direction::kSend ? "connected" : "accepted",
                                 &opened->peer());
  }
  return comm;
}

absl::Status ConnectionManager::StartConnect(const control::ConnectHandle& handle) {
  WEFT_RETURN_IF_ERROR(
      control::CheckProvider(handle, resources_.params, resources_.rails.profile().provider));
  auto peer = resources_.control_plane.Connect(handle);
  handshake::SendConnect(resources_, *peer, handle.conn_id, factory_.features());
  auto reply = std::make_unique<control::PendingControlOp>(peer, &control::PendingOps::connects);
  pending_connects_.emplace(
      handle.conn_id, PendingConnect{std::move(peer), Connecting{handle.params, std::move(reply)}});
  return absl::OkStatus();
}

void ConnectionManager::FailIfLost(PendingConnect& pending) const {
  const auto* connecting = std::get_if<Connecting>(&pending.state);
  const std::optional<control::PeerFailure>& failure = pending.peer->failure();
  if (connecting == nullptr || !failure) return;
  // If the parameters differ, that is probably why the peer left, so report the mismatch.
  absl::Status status = control::CheckProtocolParams(connecting->peer_params, resources_.params);
  status.Update(failure->status);
  pending.state = Failed{status};
}

void ConnectionManager::FailIfLost(Listener& listener) const {
  const auto* seen = std::get_if<Listener::PeerSeen>(&listener.state);
  if (seen == nullptr) return;
  const control::Peer& peer = seen->pending_op->peer();
  if (const std::optional<control::PeerFailure>& failure = peer.failure()) {
    listener.state = Listener::Failed{Annotate(
        absl::StrCat("from ", peer.name(), " over ", resources_.device_name), failure->status)};
  }
}

void ConnectionManager::WarnIfNoPeer(Listener::Waiting& waiting) const {
  const Duration limit = resources_.settings.stall_warning;
  const Instant now = Clock::now();
  if (!waiting.warn_at) waiting.warn_at = now + limit;
  if (limit == Duration::zero() || now < *waiting.warn_at) return;
  waiting.warn_at = Instant::max();
  const std::string text = absl::StrCat(
      "for ", FormatDuration(limit),
      " (WEFT_STALL_WARNING) no peer has connected to a listener on ", resources_.device_name,
      "; the rank that should is late, has died, or cannot reach us");
  resources_.stats.OnStall(nullptr, text);
  resources_.log.WarnToStderr(text);
}

void ConnectionManager::OnConnect(control::Peer& peer, const control::Record& record) {
  using enum control::RejectReason;
  const auto found = listeners_.find(record.conn_id);
  if (found == listeners_.end() || !found->second.awaiting_connect()) {
    return handshake::SendReject(resources_, peer, record.conn_id,
                                 found == listeners_.end() ? kNoListener : kAlreadyConnected);
  }
  Listener& listener = found->second;
  if (const absl::Status match = handshake::CheckConnect(resources_, peer, record); !match.ok()) {
    // A malformed request is not the peer that this listener is for.
    if (absl::IsInvalidArgument(match)) return;
    listener.state = Listener::Failed{Annotate(absl::StrCat("from ", peer.name()), match)};
    return;
  }
  const control::Features agreed = record.value & factory_.features();
  const CommFactory::AcceptReply reply = factory_.OpenReceiver(peer, record.conn_id, agreed);
  listener.state = Listener::Connected{&reply.receiver};
  handshake::SendAccept(resources_, peer, record.conn_id, agreed, reply.conn_params);
}

void ConnectionManager::OnConnectReply(control::Peer& peer, const control::Record& record) {
  const auto found = pending_connects_.find(record.conn_id);
  if (found == pending_connects_.end()) return;
  PendingConnect& pending = found->second;
  const auto* connecting = std::get_if<Connecting>(&pending.state);
  if (pending.peer.get() != &peer || connecting == nullptr) return;
  const absl::Status accepted =
      handshake::CheckReply(resources_, peer, connecting->peer_params, factory_.features(), record);
  const absl::StatusOr<Comm*> sender =
      accepted.ok() ? factory_.OpenSender(peer, record.conn_id, record.value, record.body)
                    : absl::StatusOr<Comm*>(accepted);
  if (sender.ok()) {
    pending.state = Established{*sender};
  } else {
    pending.state = Failed{sender.status()};
  }
}

}  // namespace weft
