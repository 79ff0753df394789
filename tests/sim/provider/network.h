#pragma once

#include <atomic>
#include <queue>
#include <tuple>

#include "core/non_movable.h"
#include "tests/sim/control.h"
#include "tests/sim/provider/transfer.h"

namespace weft::sim {

// Owns the transfers and schedules their steps, which delivery.h implements. It has no thread: a
// read of any CQ advances the whole network.
class Network : NonMovable {
 public:
  explicit Network(int nics) : nics_(static_cast<size_t>(nics)) {}

  InjectedErrors& injected_errors(int nic) {
    return nics_.at(static_cast<size_t>(nic)).injected_errors;
  }
  Counters& counters(int nic) { return nics_.at(static_cast<size_t>(nic)).counters; }
  void SetRate(int nic, uint64_t bytes_per_second);
  void SetPath(int one_nic, int other_nic, PathState state);
  void Corrupt(const Corruption& corruption);
  // Opens every path, and clears rates, injected errors, corruptions and counters.
  void ResetFaults();
  // Drops the transfers that closed endpoints left behind. No endpoint may be open.
  void Clear();

  Transfer& Submit(Transfer transfer);
  // Schedules the next step of a transfer that has none scheduled, possibly with an injected delay.
  void Schedule(Transfer& transfer, Transfer::Stage stage);
  void ScheduleDelayed(Transfer& transfer, Transfer::Stage stage);
  // Schedules a late write on an open path, after a random time.
  void ScheduleLateWrite(Transfer& transfer);
  bool IsOnSilentPath(const Transfer& transfer);
  bool CarriesSmallSends(int one_nic, int other_nic);
  // Unblocks the next transfer in the same order chain.
  void LeaveOrderChain(Transfer& transfer);
  void Erase(Transfer& transfer);
  // Returns null if the transfer has ended.
  Transfer* find(TransferId id) { return Find(transfers_, id); }
  Transfer& at(TransferId id) { return transfers_.at(id); }

  // Safe without the lock.
  bool idle() const { return idle_.load(std::memory_order_relaxed); }
  void Advance();

 private:
  struct Nic {
    InjectedErrors injected_errors;
    Counters counters;
    uint64_t bytes_per_second = 0;
    uint64_t tx_idle_at = 0;
    std::optional<Corruption> corruption;
  };
  struct Path {
    PathState state = PathState::kOpen;
    Vector<TransferId> held;
  };
  using TimedEvent = std::pair<uint64_t, TransferId>;
  using EventHeap = std::priority_queue<TimedEvent, Vector<TimedEvent>, std::greater<>>;
  using OrderChainKey = std::tuple<EndpointId, EndpointId, int>;

  void JoinOrderChain(Transfer& transfer);
  std::optional<size_t> TakeCorruption(const Transfer& transfer);
  // In nanoseconds of the monotonic clock, or nullopt if no rate limit or stall applies.
  std::optional<uint64_t> DepartureTime(const Transfer& transfer);
  void Enqueue(EventHeap& heap, uint64_t when, TransferId id);
  // Returns the transfer's path if that holds or fails it, and otherwise null.
  Path* BlockingPath(const Transfer& transfer);
  void ReleaseHeld(Path& path);
  void Step(Transfer& transfer);
  void Hold(Transfer& transfer, Path& path);
  // Fails the transfer if a silent path has held it ever since its timeout was set.
  void TimeOut(TimedEvent event);

  Vector<Nic> nics_;
  // Only the paths that are not open, keyed with the lower NIC first.
  Map<std::pair<int, int>, Path> paths_;
  Map<TransferId, Transfer> transfers_;
  Map<OrderChainKey, TransferId> chain_tails_;
  EventHeap by_poll_;
  EventHeap by_clock_;
  EventHeap timeouts_;
  uint64_t polls_ = 0;
  uint64_t submitted_ = 0;
  // Only a hint, so relaxed: a thread that reads false takes the lock.
  std::atomic<bool> idle_ = true;
};

}  // namespace weft::sim
