#pragma once

#include <span>

#include "protocols/base/worker_resources.h"

// The records with which every protocol connects: a kConnect, answered by a kAccept or a kReject.

namespace weft::handshake {

constexpr bool IsHandshake(control::RecordType type) {
  return type <= control::RecordType::kReject;
}

// Connects even if the handle's protocol parameters differ from ours, so that the peer's accept
// fails instead of hanging.
void SendConnect(const WorkerResources& resources, control::Peer& peer, control::ConnId conn_id,
                 control::Features offered);
// Fails, and sends the kReject, if the parameters in the kConnect differ from ours.
absl::Status CheckConnect(const WorkerResources& resources, control::Peer& peer,
                          const control::Record& connect);
void SendAccept(const WorkerResources& resources, control::Peer& peer, control::ConnId conn_id,
                control::Features agreed, std::span<const std::byte> conn_params);
void SendReject(const WorkerResources& resources, control::Peer& peer, control::ConnId conn_id,
                control::RejectReason reason);
// OK for a well-formed kAccept, after which `peer` has an active path. `theirs` is from its handle.
absl::Status CheckReply(const WorkerResources& resources, const control::Peer& peer,
                        control::ProtocolParams theirs, control::Features offered,
                        const control::Record& reply);

absl::Status MalformedReplyError();

}  // namespace weft::handshake
