#pragma once

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "protocols/team/team.h"

namespace weft::team {

// Owns a process's teams for callers that hold only pointers, and knows which of those are real.
// Thread-safe.
class League : Pinned {
 public:
  // A communicator rank. What it has left open goes with it.
  struct Sponsor {
    int traffic_class;
  };
  // A team that is yet to connect.
  struct Listener {
    std::unique_ptr<Team> team;
  };

  Sponsor* AddSponsor(int traffic_class);
  absl::Status Remove(const Sponsor* sponsor);
  bool empty();

  // The sponsor may be null.
  absl::StatusOr<Listener*> Listen(const Sponsor* sponsor, const std::shared_ptr<Node>& node,
                                   int device, onesided::Card& card);
  absl::Status Close(const Listener* listener);

  // Uses the listener up. A failure closes its team, which is how the other ranks learn of it.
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

  // Closing may wait for peers, so all is destroyed outside of this.
  Mutex mutex_;
  Entries<Sponsor> sponsors_ ABSL_GUARDED_BY(mutex_);
  Entries<Listener> listeners_ ABSL_GUARDED_BY(mutex_);
  Entries<Team> teams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::team
