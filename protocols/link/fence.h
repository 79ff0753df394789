#pragma once

#include <array>
#include <memory>
#include <variant>
#include <vector>

#include "protocols/link/greeter.h"

namespace weft::link {

// Replaces a rail's data endpoint, which alone takes stuck writes back from the provider and keeps
// a peer's from ever landing. Healthy peers first finish theirs, so that they have nothing to
// doubt, and need no fence in turn. Not thread-safe.
//
//   state     event                                 action                     next
//   Open      our writes are stuck, or a peer asks  tell every peer to pause   Draining
//   Draining  healthy writes have ended both ways,  close the endpoint         Closing
//             or have stopped ending
//   Closing   the provider has let go               give up what was posted    Closed
//   Closed    a new endpoint opens                  tell every peer where      Open
class Fence : Pinned {
 public:
  class Observer {
   public:
    // The writes that are still posted on this rail never end, and may have landed in part.
    virtual void OnFenced(uint8_t rail) = 0;
    // Its regions have new keys. Records that are sent now precede any write that needs them.
    virtual void OnRekeyed(uint8_t rail) = 0;
    // Whether a request may still touch GPU memory.
    virtual bool UsesGpuMemory() const = 0;

   protected:
    ~Observer() = default;
  };

  Fence(Hub& hub, Greeter& greeter) : hub_(hub), greeter_(greeter) {}

  bool Allows(const Peer& peer, const Path& path) const {
    const Epoch own = hub_.epochs[path.rails.local];
    return IsOpen(own) && peer.epochs_seen[path.rails.local] == own &&
           IsOpen(peer.remote[path.rails.remote].epoch);
  }
  // Has the peer close the endpoint that a write in doubt went to. False if that is seen to. Once
  // the peer has read this and is not `draining`, that write lands no more.
  bool Request(Peer& peer, RailEpoch target);
  // Gives up on the path's writes, and on its connection.
  void Abandon(Peer& peer, Path& path);
  // Fails if the peer's new address is of no use.
  absl::Status OnRecord(Peer& peer, const Record& record);

  bool draining() const { return draining_ != 0; }
  bool busy() const { return draining() || !pauses_.empty(); }
  // A rail stays closed until a thread that may call CUDA gives this a turn.
  bool awaits_caller() const { return awaits_caller_; }
  // Polls, if it closes an endpoint.
  void Service(Observer& observer, Instant now);
  // The keeper reopens a rail without its GPU memory. This must follow before a request uses any.
  void RebindGpuMemory();

 private:
  struct Party {
    std::shared_ptr<Peer> peer;
    // It may hold adverts or keys.
    bool must_pause;
  };
  struct Open {};
  struct Draining {
    std::vector<Party> awaited;
    Instant deadline;
    size_t writes_at_last_deadline;
    // Deadlines that may still pass with no write ending.
    uint32_t reprieves;
    uint32_t extensions = 0;
    bool quiet = false;
  };
  struct Closing {};
  struct Closed {
    Instant retry_at;
  };
  // A peer's rail is closing, and it waits to hear that our writes to it have ended.
  struct Pause {
    std::shared_ptr<Peer> peer;
    RailEpoch rail;
  };

  void Begin(uint8_t rail);
  void Announce(uint8_t rail);
  bool Drained(uint8_t rail, Draining& state, Instant now);
  bool HasPaused(const Party& party, uint8_t rail) const;
  void Reopen(Observer& observer, uint8_t rail, Instant now);
  absl::Status OnEpoch(Peer& peer, const EpochChange& change);

  Hub& hub_;
  Greeter& greeter_;
  std::array<std::variant<Open, Draining, Closing, Closed>, kMostRails> states_;
  size_t draining_ = 0;
  bool awaits_caller_ = false;
  RailSet without_gpu_memory_ = 0;
  // By rail. Cutting a write that was only slow makes its target fence too, so each time that
  // happens, the next fence waits twice as long.
  std::array<uint32_t, kMostRails> reprieves_{};
  std::vector<Pause> pauses_;
};

}  // namespace weft::link
