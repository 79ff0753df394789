#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/clock.h"
#include "tests/seeded/layout.h"
#include "tests/seeded/mishaps.h"
#include "tests/sim/control.h"
#include "tests/sim/dice.h"

// All that a seed decides before its job starts.

namespace weft::seeded {

inline constexpr int kNics = 8;
// Two rails share it out in more than one round.
inline constexpr size_t kLargestMessage = size_t{10} << 20;

struct Message {
  int tag;
  // The sending rank behind a shared comm. Each sends in order, and at its own pace.
  size_t source;
  size_t size;
  // The size of its receive.
  size_t room;
  uint64_t content;
};

// How NCCL treats one end of a comm.
struct Habits {
  // The most requests in flight, of each source.
  size_t depth;
  // The chance that it gets a call in its rank's turn.
  double zeal;
  // Otherwise it stays open, without a call, until its rank has finished.
  bool closes_when_done;
};

// One comm and its traffic.
struct Flow {
  size_t from;
  size_t to;
  Habits sender;
  Habits receiver;
  size_t sources;
  // In the order of the receives, which take `groups[i]` messages each.
  std::vector<Message> messages;
  std::vector<size_t> groups;
  Layout sent_from;
  Layout received_into;
  // NCCL flushes only under its protocol Simple, and only on some hardware.
  bool flushed = false;
};

struct RankPlan {
  std::vector<int> nics;
  // The chance, after each step, that it makes no call for a while.
  double pause;
  Duration longest_pause;
  // How long it goes on once another rank has aborted or seen an error.
  Duration abort_lag;
  // Otherwise it finalizes only when all have finished.
  bool leaves_early;
  // All its comms register the same pools, so the NIC's key outlives a deregMr and stops no write.
  bool shares_pool;
};

struct Provider {
  bool has_tags;
  bool sendrecv_reaches_gpus = false;
};

struct Plan {
  static Plan Draw(sim::Dice& dice, Provider provider);
  // Large messages stream, until an abort, an outage or a rank's end closes endpoints under them.
  static Plan DrawWithStreams(sim::Dice& dice, Provider provider);
  // Senders of a few small messages leave at once, while their receiver is out of reach for long.
  static Plan DrawWithLongDelay(sim::Dice& dice, Provider provider);

  // Its NICs, and its standby.
  std::vector<int> RailsOf(size_t rank) const;
  std::string Describe() const;

  std::map<std::string, std::string> settings;
  // What those come to.
  bool rdma = false;
  bool standby = false;
  bool checksums = false;
  bool gpu_direct = false;
  Duration peer_timeout = kPeerTimeout;
  // Without the failures, which start later.
  sim::Faults faults;
  // By NIC, in bytes per second.
  std::vector<uint64_t> rates;
  std::vector<RankPlan> ranks;
  std::vector<Flow> flows;
  Mishaps mishaps;
};

}  // namespace weft::seeded
