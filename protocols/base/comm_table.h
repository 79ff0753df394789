#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/base/comm.h"

namespace weft {

// Owns the comms of one direction, by connection id. Not thread-safe.
template <typename CommType>
class CommTable {
 public:
  bool contains(control::ConnId conn_id) const { return comms_.contains(conn_id); }
  // Returns null unless the comm exists and belongs to `peer`.
  CommType* Find(const control::Peer& peer, control::ConnId conn_id) const {
    const auto found = comms_.find(conn_id);
    return found != comms_.end() && &found->second->peer() == &peer ? found->second.get() : nullptr;
  }
  // Sorted, as a hash table's order would keep simulated runs from replaying exactly.
  std::vector<CommType*> SortedById() const {
    std::vector<CommType*> all;
    all.reserve(comms_.size());
    for (const auto& [conn_id, comm] : comms_) all.push_back(comm.get());
    std::ranges::sort(all, {}, &CommType::conn_id);
    return all;
  }

  CommType& Add(std::unique_ptr<CommType> comm) {
    const control::ConnId conn_id = comm->conn_id();
    return *(comms_[conn_id] = std::move(comm));
  }
  void Destroy(control::ConnId conn_id) { comms_.erase(conn_id); }

 private:
  absl::flat_hash_map<control::ConnId, std::unique_ptr<CommType>> comms_;
};

// A protocol's comms on one worker.
template <typename Sender, typename Receiver>
struct Comms {
  // Runs the scheduled comms' deferred work, and destroys the comms that are finished.
  void RunDeferred(DeferredQueue<Comm*>& deferred_queue, Instant now) {
    deferred_queue.RunAll([&](Comm* comm) {
      if (!comm->RunDeferred(now)) return;
      comm->direction() == Direction::kSend ? senders.Destroy(comm->conn_id())
                                            : receivers.Destroy(comm->conn_id());
    });
  }

  CommTable<Sender> senders;
  CommTable<Receiver> receivers;
};

}  // namespace weft
