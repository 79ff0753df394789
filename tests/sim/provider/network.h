#pragma once

#include <atomic>
#include <queue>
#include <tuple>

#include "core/pinned.h"
#include "tests/sim/control.h"
#include "tests/sim/provider/transfer.h"

namespace weft::sim {

// Owns the transfers and schedules their steps, which delivery.h implements. It has no thread: a
// read of any CQ advances the whole network.
class Network : Pinned {
 public:
  explicit Network(int nics) : nics_(static_cast<size_t>(nics)) {}

  Refusals& refusals(int nic) { return nics_.at(static_cast<size_t>(nic)).refusals; }
  Counters& counters(int nic) { return nics_.at(static_cast<size_t>(nic)).counters; }
  void SetRate(int nic, uint64_t bytes_per_second);
  void SetPath(int one_nic, int other_nic, PathState state);
  void Corrupt(const Corruption& corruption);
  // Opens every path, and clears rates, injected errors, corruptions and counters.
  void Repair();
  // Drops the transfers that closed endpoints left behind. No endpoint may be open.
  void Clear();

  Transfer& Launch(Transfer transfer);
  // Schedules the next step of a transfer that has none scheduled, possibly with an injected delay.
  void Schedule(Transfer& transfer, Transfer::Stage stage);
  void ScheduleLate(Transfer& transfer, Transfer::Stage stage);
  // Schedules a late write on an open path, after a random time.
  void Postpone(Transfer& transfer);
  bool IsSilenced(const Transfer& transfer);
  bool CarriesSmallSends(int one_nic, int other_nic);
  // Unblocks the next transfer in the same order chain.
  void LeaveLane(Transfer& transfer);
  void Forget(Transfer& transfer);
  // Returns null if the transfer has ended.
  Transfer* find(TransferId id) { return Find(transfers_, id); }
  Transfer& at(TransferId id) { return transfers_.at(id); }

  // Safe without the lock.
  bool idle() const { return idle_.load(std::memory_order_relaxed); }
  void Advance();

 private:
  struct Nic {
    Refusals refusals;
    Counters counters;
    uint64_t bytes_per_second = 0;
    uint64_t drained_at = 0;
    std::optional<Corruption> corruption;
  };
  struct Path {
    PathState state = PathState::kOpen;
    Vector<TransferId> held;
  };
  using Due = std::pair<uint64_t, TransferId>;
  using Agenda = std::priority_queue<Due, Vector<Due>, std::greater<>>;
  using Lane = std::tuple<EndpointId, EndpointId, int>;

  void JoinLane(Transfer& transfer);
  std::optional<size_t> TakeCorruption(const Transfer& transfer);
  // In nanoseconds of the monotonic clock, or nullopt if no rate limit or stall applies.
  std::optional<uint64_t> DepartureOf(const Transfer& transfer);
  void Enter(Agenda& agenda, uint64_t when, TransferId id);
  // Returns the transfer's path if that holds or fails it, and otherwise null.
  Path* ObstacleTo(const Transfer& transfer);
  void Release(Path& path);
  void Step(Transfer& transfer);
  void Hold(Transfer& transfer, Path& path);
  // Fails the transfer if a silent path has held it ever since its timeout was set.
  void TimeOut(Due due);

  Vector<Nic> nics_;
  // Only the paths that are not open, keyed with the lower NIC first.
  Map<std::pair<int, int>, Path> paths_;
  Map<TransferId, Transfer> transfers_;
  Map<Lane, TransferId> last_in_lane_;
  Agenda by_poll_;
  Agenda by_clock_;
  Agenda timeouts_;
  uint64_t polls_ = 0;
  uint64_t launched_ = 0;
  // Only a hint, so relaxed: a thread that reads false takes the lock.
  std::atomic<bool> idle_ = true;
};

}  // namespace weft::sim
