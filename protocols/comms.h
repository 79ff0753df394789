#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/comm.h"

namespace weft {

// Owns the comms of one direction, by connection id. Not thread-safe.
template <typename End>
class CommTable {
 public:
  bool contains(link::Token token) const { return ends_.contains(token); }
  // Returns null unless the comm exists and belongs to `peer`.
  End* Find(const link::Peer& peer, link::Token token) const {
    const auto found = ends_.find(token);
    return found != ends_.end() && &found->second->peer() == &peer ? found->second.get() : nullptr;
  }
  // Sorted, as a hash table's order would keep simulated runs from replaying exactly.
  std::vector<End*> InOrder() const {
    std::vector<End*> all;
    all.reserve(ends_.size());
    for (const auto& [token, end] : ends_) all.push_back(end.get());
    std::ranges::sort(all, {}, &End::token);
    return all;
  }

  End& Add(std::unique_ptr<End> end) {
    const link::Token token = end->token();
    return *(ends_[token] = std::move(end));
  }
  void Destroy(link::Token token) { ends_.erase(token); }

 private:
  absl::flat_hash_map<link::Token, std::unique_ptr<End>> ends_;
};

// A protocol's comms on one worker.
template <typename Sender, typename Receiver>
struct Comms {
  // Runs the scheduled comms' deferred work, and destroys the comms that are finished.
  void Serve(Agenda<Comm*>& agenda, Instant now) {
    agenda.Serve([&](Comm* comm) {
      if (!comm->Attend(now)) return;
      comm->direction() == Comm::Direction::kSend ? senders.Destroy(comm->token())
                                                  : receivers.Destroy(comm->token());
    });
  }

  CommTable<Sender> senders;
  CommTable<Receiver> receivers;
};

}  // namespace weft
