#pragma once

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "nccl_api/gin/team.h"

namespace weft::gin {

// Owns a process's teams, and validates the raw pointers by which NCCL refers to them. Thread-safe.
class TeamRegistry : NonMovable {
 public:
  // What a one-sided init returns to a communicator rank. Removing it closes whatever it left open.
  struct InitContext {
    int traffic_class;
    // Never reused, unlike the address. 0 stands for no context.
    uint64_t id;
  };
  // Holds a team that has not connected yet.
  struct ListenComm {
    std::unique_ptr<Team> team;
  };

  InitContext* AddContext(int traffic_class);
  absl::Status RemoveContext(const InitContext* context);
  bool empty();

  // `context` may be null.
  absl::StatusOr<ListenComm*> Listen(const InitContext* context,
                                     const std::shared_ptr<Runtime>& runtime, int device,
                                     onesided::WorkerAddress& address);
  absl::Status Close(const ListenComm* listener);

  // Takes the listener's team. A failure closes the team, so that the other ranks notice.
  absl::StatusOr<Team*> Connect(
      const ListenComm* listener,
      const absl::StatusOr<std::vector<onesided::WorkerAddress>>& addresses, int rank);
  absl::Status Close(const Team* team);
  bool Contains(const Team* team);

 private:
  template <typename T>
  struct Entry {
    std::unique_ptr<T> object;
    uint64_t context_id = 0;
  };
  template <typename T>
  using Entries = absl::flat_hash_map<const T*, Entry<T>>;

  // Listen and Connect block without the lock, and their context may be removed meanwhile.
  absl::Status CheckStillOpen(uint64_t context_id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Closing may wait for peers, so objects are destroyed after this lock is released.
  Mutex mutex_;
  uint64_t last_context_id_ ABSL_GUARDED_BY(mutex_) = 0;
  Entries<InitContext> contexts_ ABSL_GUARDED_BY(mutex_);
  Entries<ListenComm> listeners_ ABSL_GUARDED_BY(mutex_);
  Entries<Team> teams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::gin
