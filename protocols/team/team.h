#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "protocols/team/exchange.h"
#include "protocols/team/requests.h"

namespace weft::team {

// One rank's part of a window.
struct Memory {
  std::span<std::byte> bytes;
  std::optional<onesided::GpuMemory> on_gpu;
  // Any window may, but only this kind is worthless if it cannot.
  bool holds_signals = false;
};

// One rank's membership of a fixed group, over one device. Thread-safe. Until Connect has succeeded
// it takes no other call.
//
// Connect, AddContexts and Register block until all ranks have called them, in the same order. Each
// takes the caller's own failure in place of its argument, so that the other ranks hear of it.
class Team : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Team>> Open(const std::shared_ptr<Node>& node, int device,
                                                    int traffic_class);
  // Gives unfinished requests a moment, and waits for no rank to close too.
  ~Team();

  const onesided::Card& card() const { return transport_->card(); }

  absl::Status Connect(std::span<const onesided::Card> cards, int rank);
  // Contexts share all, and so order more than they must.
  absl::Status AddContexts(const absl::StatusOr<int>& count, int traffic_class);
  // Undoes one of those, for this rank alone. NCCL then frees sources before it deregisters them,
  // so earlier requests get a moment to end. After the last, the team fails if they do not.
  void DropContexts();
  absl::Status CheckContext(int index) const;

  absl::StatusOr<WindowId> Register(const absl::StatusOr<Memory>& memory);
  // For this rank alone. If requests that use the window do not end soon, the whole team fails.
  absl::Status Deregister(WindowId id);

  absl::StatusOr<Ticket> Start(const Transfer& transfer);
  std::optional<Ticket> StartFlush();
  absl::StatusOr<Standing> Test(Ticket ticket);
  void Progress();
  // A request has failed, or a rank has died.
  bool failed();

 private:
  Team(const Settings& settings, Log& log, int traffic_class)
      : settings_(settings), log_(log), traffic_class_(traffic_class) {}

  absl::StatusOr<Exchange::Shares> Gather(Topic topic, const absl::StatusOr<std::string>& share);
  absl::StatusOr<onesided::Region*> RegisterOwn(const Memory& memory);
  void TakeMemoryBack() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void OnPeerLost(const onesided::Peer& peer, const absl::Status& reason);

  const Settings& settings_;
  Log& log_;
  const int traffic_class_;
  std::unique_ptr<onesided::Transport> transport_;
  // Fixed by Connect.
  std::vector<onesided::Peer*> peers_;
  std::atomic<int> contexts_ = 0;
  std::atomic<int> sets_of_contexts_ = 0;
  std::atomic<bool> lost_a_rank_ = false;

  Mutex gathering_mutex_ ABSL_ACQUIRED_BEFORE(lock_);
  // Also held whenever the transport may run a callback.
  PollingLock lock_;
  Windows windows_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<Exchange> exchange_ ABSL_GUARDED_BY(lock_);
  std::unique_ptr<Requests> requests_ ABSL_GUARDED_BY(lock_);
};

}  // namespace weft::team
