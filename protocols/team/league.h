#pragma once

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "protocols/team/team.h"

namespace weft::team {

// Owns a process's teams, and validates the raw pointers by which NCCL refers to them. Thread-safe.
class League : Pinned {
 public:
  // What a one-sided init returns to a communicator rank. Removing it closes whatever it left open.
  struct Sponsor {
    int traffic_class;
  };
  // Holds a team that has not connected yet.
  struct Listener {
    std::unique_ptr<Team> team;
  };

  Sponsor* AddSponsor(int traffic_class);
  absl::Status Remove(const Sponsor* sponsor);
  bool empty();

  // `context` may be null.
  absl::StatusOr<Listener*> Listen(const Sponsor* sponsor, const std::shared_ptr<Node>& node,
                                   int device, onesided::Card& card);
  absl::Status Close(const Listener* listener);

  // Takes the listener's team. A failure closes the team, so that the other ranks notice.
  absl::StatusOr<Team*> Connect(const Listener* listener,
                                const absl::StatusOr<std::vector<onesided::Card>>& cards, int rank);
  absl::Status Close(const Team* team);
  bool Has(const Team* team);

 private:
  template <typename T>
  struct Entry {
    std::unique_ptr<T> object;
    const Sponsor* sponsor = nullptr;
  };
  template <typename T>
  using Entries = absl::flat_hash_map<const T*, Entry<T>>;

  // Closing may wait for peers, so objects are destroyed after this lock is released.
  Mutex mutex_;
  Entries<Sponsor> sponsors_ ABSL_GUARDED_BY(mutex_);
  Entries<Listener> listeners_ ABSL_GUARDED_BY(mutex_);
  Entries<Team> teams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::team
