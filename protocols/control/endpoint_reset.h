#pragma once

#include <array>
#include <memory>
#include <variant>
#include <vector>

#include "protocols/control/prober.h"

namespace weft::control {

// Closes and reopens a rail's data endpoint. That is the only way to take our stuck writes back
// from the provider, and to keep a peer's stuck writes from landing later. Healthy writes are
// drained first, so that they stay confirmed and their peers need no reset in turn. The rail's
// epoch is odd from the start of the drain until the new endpoint is open. Not thread-safe.
//
//   state     event                               action                              next
//   Open      our writes are stuck, or a peer     announce an odd epoch, on which     Draining
//             sends kResetRequest                 peers pause their writes
//   Draining  healthy writes have completed both  close the endpoint                  Closing
//             ways, or make no progress
//   Closing   the provider has finished closing   OnEndpointReset                     Closed
//   Closed    a new endpoint opens                announce an even epoch and address  Open
class EndpointReset : NonMovable {
 public:
  class Observer {
   public:
    // The writes still posted on this rail will never complete, and may have landed in part.
    virtual void OnEndpointReset(uint8_t rail) = 0;
    // The rail's MRs have new rkeys. Records sent from this call reach a peer before the epoch
    // update that lets it write again.
    virtual void OnRkeysChanged(uint8_t rail) = 0;
    // Whether a request may still touch GPU memory.
    virtual bool UsesGpuMemory() const = 0;

   protected:
    ~Observer() = default;
  };

  EndpointReset(Hub& hub, Prober& prober) : hub_(hub), prober_(prober) {}

  // Whether both ends of `path` are open, and the peer has acknowledged our end's epoch.
  bool AllowsWrites(const Peer& peer, const Path& path) const {
    const Epoch own = hub_.epochs[path.rails.local];
    return IsOpen(own) && peer.epochs_seen[path.rails.local] == own &&
           IsOpen(peer.remote[path.rails.remote].epoch);
  }
  // Asks the peer to reset the endpoint that an unconfirmed write went to. Returns false if that
  // was already requested, that epoch is over, or the peer is lost. Once the peer has read the
  // request and is not `draining`, the write can no longer land.
  bool RequestRemoteReset(Peer& peer, RailEpoch target);
  // Gives up on the path's posted writes and its connection, by resetting both of its endpoints.
  void AbandonWrites(Peer& peer, Path& path);
  // Handles kResetRequest, kEpochUpdate and kEpochAck. Fails if the peer's new address cannot be
  // resolved.
  absl::Status OnRecord(Peer& peer, const Record& record);

  bool draining() const { return draining_ != 0; }
  bool busy() const { return draining() || !pending_acks_.empty(); }
  // Whether a rail stays closed until a thread that may call CUDA runs Progress.
  bool needs_cuda_thread() const { return needs_cuda_thread_; }
  // Advances every rail's state machine. Closing an endpoint polls its CQ.
  void Progress(Observer& observer, Instant now);
  // The progress thread reopens a rail without registering its GPU memory. This registers it, and
  // must run before a request uses GPU memory again.
  void RebindGpuMemory();

 private:
  struct DrainingPeer {
    std::shared_ptr<Peer> peer;
    // The peer may hold a CTS or an rkey, and so may write until it acknowledges the odd epoch.
    bool must_pause;
  };
  struct Open {};
  struct Draining {
    std::vector<DrainingPeer> peers;
    Instant deadline;
    size_t writes_at_last_deadline;
    // How many more deadlines may pass without any write completing.
    uint32_t grace_periods;
    uint32_t extensions = 0;
    // Every peer has finished, and `deadline` is the end of kSettleTime.
    bool settling = false;
  };
  struct Closing {};
  struct Closed {
    Instant retry_at;
  };
  // A peer is draining `rail`. We owe it a kEpochAck once our writes to that rail have completed.
  struct PendingEpochAck {
    std::shared_ptr<Peer> peer;
    RailEpoch rail;
  };

  void Begin(uint8_t rail);
  void AdvanceEpoch(uint8_t rail);
  bool CheckDrained(uint8_t rail, Draining& state, Instant now);
  bool HasPaused(const DrainingPeer& entry, uint8_t rail) const;
  void Reopen(Observer& observer, uint8_t rail, Instant now);
  absl::Status OnEpochUpdate(Peer& peer, const EpochUpdate& update);

  Hub& hub_;
  Prober& prober_;
  std::array<std::variant<Open, Draining, Closing, Closed>, kMaxRails> states_;
  size_t draining_ = 0;
  bool needs_cuda_thread_ = false;
  RailSet without_gpu_memory_ = 0;
  // The grace periods that each rail's next drain starts with. Cutting off a write that was only
  // slow forces a reset at its target too, so each drain that cuts writes off doubles the next
  // one's wait.
  std::array<uint32_t, kMaxRails> grace_periods_{};
  std::vector<PendingEpochAck> pending_acks_;
};

}  // namespace weft::control
