#pragma once

#include "protocols/base/connection_manager.h"

namespace weft {

// A protocol that carries NCCL's messages over comms: sendrecv or rdma.
class MessageProtocol : public Protocol, protected ConnectionManager::CommFactory {
 public:
  ConnectionManager& connections() { return connections_; }

  void OnConnectHint(control::Peer& peer, control::ConnId listener) final {
    connections_.OnConnectHint(peer, listener);
  }
  bool in_use() const final { return connections_.in_use(); }

 protected:
  explicit MessageProtocol(const WorkerResources& resources) : connections_(resources, *this) {}

 private:
  ConnectionManager connections_;
};

}  // namespace weft
