#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/pinned.h"
#include "tests/seeded/plan.h"

namespace weft::seeded {

// Names the injected fault that an error may come of. Empty if there is none.
using Excuse = std::optional<std::string>;

// Decides which connection may fail, from the plan and from the transfers that the simulator says
// its faults have hit. It never reads what Weft says about an error. A connection is a flow of the
// plan, by its index, and a rank is the simulator's process of that number.
class Excuses : Pinned {
 public:
  explicit Excuses(const Plan& plan);

  void OnOutage(const Outage& outage) { begun_.push_back(&outage); }
  void OnHit(const sim::Hit& hit, Instant now);
  // For each connection of that rank.
  void OnRankGone(size_t rank, const std::string& cause);

  // For any error on the connection: a rank of it is gone, or its ranks have been cut off from each
  // other, or under sendrecv a message between them has failed.
  Excuse ForLosingPeer(size_t index, Instant now) const;
  // Where a fifth of all operations fail, so may every attempt at a transfer within the timeout.
  Excuse ForRunningOutOfAttempts(size_t flow, Instant now) const;
  // An outage has kept a NIC of the receiver from reading its own GPU.
  Excuse ForFlush(size_t flow, Instant now) const;
  // Any fault has hit a transfer between its ranks, or one of them is gone or has been paused.
  Excuse ForDelay(size_t index) const;
  void OnPause(size_t rank) { paused_ = rank; }

 private:
  // What has been hit between two ranks, in either direction.
  struct Hits {
    bool any = false;
    bool failed_message = false;
    // By the outage of the plan that made it.
    std::map<size_t, Instant> first_by_outage;
    std::map<size_t, Instant> first_flush_by_outage;
    // By chance.
    size_t failed_transfers = 0;
    Instant first_failed_transfer;
  };

  size_t IndexOf(size_t one_rank, size_t other_rank) const;
  const Hits& HitsOn(const Flow& flow) const { return hits_[IndexOf(flow.from, flow.to)]; }
  Excuse ForGoneRank(const Flow& flow) const;
  // One of the two pairs of rails that a first connection may use is in no outage so far.
  bool HasSparedPath(const Flow& flow) const;

  const Plan& plan_;
  std::vector<const Outage*> begun_;
  std::vector<Hits> hits_;
  // By rank.
  std::vector<Excuse> gone_;
  std::optional<size_t> paused_;
};

}  // namespace weft::seeded
