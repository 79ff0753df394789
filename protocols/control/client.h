#pragma once

#include "protocols/control/peer.h"

// The control plane's calls into the layer above it.

namespace weft::control {

class Client {
 public:
  // A peer's hello has named the listener that the peer is about to connect to.
  virtual void OnConnectHint(Peer&, ConnId) {}
  virtual void OnRecord(Peer& peer, const Record& record) = 0;
  // A packet is about to go to a peer, after RequestPiggyback. Records sent now still join it.
  virtual void OnBeforeSend(Peer&) {}
  // Called once per peer, after its `failure` is set and its pending sources have been told.
  virtual void OnPeerLost(Peer&) {}

 protected:
  ~Client() = default;
};

class ResetObserver {
 public:
  // The writes still posted on this rail will never complete, and may have landed in part.
  virtual void OnEndpointReset(LocalRail rail) = 0;
  // The rail's MRs have new rkeys. Records sent from this call reach a peer before the epoch update
  // that lets it write again.
  virtual void OnRkeysChanged(LocalRail rail) = 0;
  // Whether a request may still touch GPU memory.
  virtual bool UsesGpuMemory() const = 0;
  // False while the progress thread is polling.
  virtual bool may_call_cuda() const = 0;

 protected:
  ~ResetObserver() = default;
};

}  // namespace weft::control
