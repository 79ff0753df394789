#include "protocols/base/connection_manager.h"

#include <utility>

#include "core/random.h"
#include "protocols/base/worker.h"

namespace weft {
namespace {

using control::RecordType;
using control::RejectReason;

absl::Status RejectError(RejectReason reason) {
  switch (reason) {
    case RejectReason::kNoListener:
      return absl::UnavailableError("the peer no longer listens on this handle");
    case RejectReason::kAlreadyConnected:
      return absl::FailedPreconditionError("this handle has already been connected to");
    case RejectReason::kParamMismatch:
      return absl::FailedPreconditionError(
          "the peer uses another protocol, maxRecvs or NCCL_PROTO");
  }
  return absl::UnavailableError("the peer refused");
}

}  // namespace

Listener& ConnectionManager::Listen(std::span<std::byte, control::kHandleSize> handle) {
  const control::ConnId conn_id{RandomU64()};
  control::EncodeHandle(
      {control::kWireVersions, params_, std::string(provider()), resources_.control_plane.id(),
       conn_id, resources_.control_plane.ControlAddresses()},
      handle);
  return listeners_.emplace(conn_id, Listener{resources_.worker, conn_id, {}}).first->second;
}

absl::StatusOr<Comm*> ConnectionManager::Connect(const control::ConnectHandle& handle) {
  const auto found = pending_connects_.find(handle.conn_id);
  if (found == pending_connects_.end()) {
    WEFT_RETURN_IF_ERROR(StartConnect(handle));
    return nullptr;
  }
  FailIfLost(found->second);
  if (std::holds_alternative<Connecting>(found->second.state)) return nullptr;

  const PendingConnect pending = std::move(pending_connects_.extract(found).mapped());
  if (const auto* established = std::get_if<Established>(&pending.state))
    return established->sender;
  return Annotate(absl::StrCat("to ", pending.peer->name, " over ", resources_.device_name),
                  std::get<Failed>(pending.state).status);
}

absl::StatusOr<Comm*> ConnectionManager::Accept(Listener& listener) {
  if (auto* waiting = std::get_if<Listener::Waiting>(&listener.state)) WarnIfNoPeer(*waiting);
  FailIfLost(listener);
  if (listener.awaiting_connect()) return nullptr;
  if (const auto* failed = std::get_if<Listener::Failed>(&listener.state)) return failed->status;
  const auto before = std::exchange(listener.state, Listener::Accepted{});
  if (const auto* connected = std::get_if<Listener::Connected>(&before)) return connected->receiver;
  return absl::FailedPreconditionError("this listener has already accepted its one connection");
}

void ConnectionManager::Close(Listener& listener) {
  if (const auto* connected = std::get_if<Listener::Connected>(&listener.state)) {
    connected->receiver->Stop(absl::CancelledError("the listener was closed"));
    connected->receiver->Release();
  }
  listeners_.erase(control::ConnId{listener.conn_id});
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
  if (record.type == RecordType::kConnect) {
    OnConnect(peer, record);
  } else if (record.type == RecordType::kAccept || record.type == RecordType::kReject) {
    OnConnectReply(peer, record);
  } else {
    protocol_.OnRecord(peer, record);
  }
}

bool ConnectionManager::UsesGpuMemory() const { return resources_.worker.UsesGpuMemory(); }

absl::Status ConnectionManager::StartConnect(const control::ConnectHandle& handle) {
  WEFT_RETURN_IF_ERROR(control::CheckProvider(handle, params_, provider()));
  // Connect even if the protocol parameters differ, so that the peer's accept fails instead of
  // hanging.
  auto peer = resources_.control_plane.Connect(handle);
  resources_.control_plane.Send(
      *peer, {RecordType::kConnect, handle.conn_id, protocol_.features(), BytesOf(params_)});
  resources_.control_plane.Monitor(*peer);
  auto reply = std::make_unique<control::PendingControlOp>(peer, &control::PendingOps::connects);
  pending_connects_.emplace(
      handle.conn_id, PendingConnect{std::move(peer), Connecting{handle.params, std::move(reply)}});
  return absl::OkStatus();
}

void ConnectionManager::FailIfLost(PendingConnect& pending) const {
  const auto* connecting = std::get_if<Connecting>(&pending.state);
  const std::optional<control::PeerFailure>& failure = pending.peer->failure;
  if (connecting == nullptr || !failure) return;
  // If the parameters differ, that is probably why the peer left, so report the mismatch.
  absl::Status status = control::CheckProtocolParams(connecting->peer_params, params_);
  status.Update(failure->status);
  pending.state = Failed{status};
}

void ConnectionManager::FailIfLost(Listener& listener) const {
  const auto* seen = std::get_if<Listener::PeerSeen>(&listener.state);
  if (seen == nullptr) return;
  const control::Peer& peer = seen->pending_op->peer();
  if (!peer.failure) return;
  listener.state = Listener::Failed{Annotate(
      absl::StrCat("from ", peer.name, " over ", resources_.device_name), peer.failure->status)};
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
  const auto reject = [&](RejectReason why) {
    resources_.control_plane.Send(
        peer, {RecordType::kReject, record.conn_id, static_cast<uint32_t>(why)});
  };
  const auto found = listeners_.find(record.conn_id);
  if (found == listeners_.end()) return reject(RejectReason::kNoListener);
  Listener& listener = found->second;
  const bool persistent = std::holds_alternative<Listener::Persistent>(listener.state);
  if (!persistent && !listener.awaiting_connect()) return reject(RejectReason::kAlreadyConnected);
  auto body = record.body;
  const auto theirs = ReadPod<control::ProtocolParams>(body);
  if (!theirs) return reject(RejectReason::kParamMismatch);
  if (const absl::Status match = control::CheckProtocolParams(*theirs, params_); !match.ok()) {
    if (!persistent)
      listener.state = Listener::Failed{Annotate(absl::StrCat("from ", peer.name), match)};
    return reject(RejectReason::kParamMismatch);
  }
  const control::Features agreed = record.value & protocol_.features();
  const Protocol::AcceptReply accept_reply = protocol_.OpenReceiver(peer, record.conn_id, agreed);
  if (!persistent) listener.state = Listener::Connected{accept_reply.receiver};
  resources_.control_plane.Send(
      peer, {RecordType::kAccept, record.conn_id, agreed, accept_reply.conn_params});
  // The peer's connect needs this record, however soon this rank finalizes.
  peer.delivery_ack.request_on_disconnect = true;
}

void ConnectionManager::OnConnectReply(control::Peer& peer, const control::Record& record) {
  const auto found = pending_connects_.find(record.conn_id);
  if (found == pending_connects_.end()) return;
  PendingConnect& pending = found->second;
  const auto* connecting = std::get_if<Connecting>(&pending.state);
  if (pending.peer.get() != &peer || connecting == nullptr) return;
  if (const auto sender = OpenSender(peer, *connecting, record); sender.ok()) {
    pending.state = Established{*sender};
  } else {
    pending.state = Failed{sender.status()};
  }
}

absl::StatusOr<Comm*> ConnectionManager::OpenSender(control::Peer& peer,
                                                    const Connecting& connecting,
                                                    const control::Record& reply) {
  WEFT_RETURN_IF_ERROR(control::CheckProtocolParams(connecting.peer_params, params_));
  if (reply.type == RecordType::kReject) return RejectError(static_cast<RejectReason>(reply.value));
  if (peer.active_paths.empty() || (reply.value & ~protocol_.features()) != 0)
    return MalformedReplyError();
  return protocol_.OpenSender(peer, reply.conn_id, reply.value, reply.body);
}

}  // namespace weft
