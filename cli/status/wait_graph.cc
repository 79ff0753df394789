#include "cli/status/wait_graph.h"

#include <algorithm>
#include <ranges>

namespace weft::status {
namespace {

// The label under which a metrics file sums up the peers that it does not list individually.
constexpr std::string_view kUnnamedPeers = "other";

std::optional<WaitGraph::Edge> LongestWaitFor(const Peer& peer, double least) {
  WaitGraph::Edge edge{.unanswered = peer.unanswering(), .lost = peer.lost};
  for (const auto& [awaits, wait] : peer.counters.waits) {
    if (wait.requests == 0 || wait.oldest < std::max(least, edge.seconds)) continue;
    edge.seconds = wait.oldest;
    edge.awaits = awaits;
  }
  if (edge.awaits.empty() && !peer.lost) return std::nullopt;
  return edge;
}

}  // namespace

WaitGraph::WaitGraph(const Job& job, double least) {
  const std::vector<Process>& processes = job.processes();
  for (const Process& process : processes) parties_.push_back({&process, NameOf(process)});
  absl::flat_hash_map<std::string, size_t> strangers;
  const auto party_of = [&](const std::string& endpoint, const Peer& peer) {
    if (const Process* known = job.ProcessOf(endpoint, peer)) {
      return static_cast<size_t>(known - processes.data());
    }
    const auto [entry, is_new] =
        strangers.try_emplace(NameOf("", peer.host, peer.pid), parties_.size());
    if (is_new) parties_.push_back({nullptr, entry->first});
    return entry->second;
  };

  std::vector<Edge> edges;
  for (size_t from = 0; from < processes.size(); ++from) {
    if (!job.IsCurrent(processes[from])) continue;
    for (const auto& [name, device] : processes[from].devices) {
      for (const auto& [endpoint, peer] : device.peers) {
        std::optional<Edge> edge = LongestWaitFor(peer, least);
        if (!edge || endpoint == kUnnamedPeers) continue;
        // Requests that an ended process left open block no one.
        if (processes[from].ended && !edge->lost) continue;
        edge->from = from;
        edge->to = party_of(endpoint, peer);
        if (edge->to != from) edges.push_back(*edge);
      }
    }
  }
  MarkDead(job, edges);
  for (const Edge& edge : edges) {
    if (parties_[edge.from].dead) continue;
    parties_[edge.from].waits_for.push_back(edge);
    parties_[edge.to].awaited_by.push_back(edge);
  }
}

// Trusts only reports from processes that others can still reach, since an isolated process sees
// all of its peers as unresponsive.
void WaitGraph::MarkDead(const Job& job, const std::vector<Edge>& edges) {
  std::vector<bool> missed(parties_.size());
  for (const Edge& edge : edges) missed[edge.to] = missed[edge.to] || edge.unanswered;
  for (const Edge& edge : edges) {
    Party& party = parties_[edge.to];
    party.dead |= edge.unanswered && !missed[edge.from] && party.process != nullptr &&
                  job.StateOf(*party.process) == Job::State::kSilent;
  }
}

// Finds strongly connected components by Kosaraju's algorithm, without recursion.
std::vector<WaitGraph::Group> WaitGraph::Ends() const {
  std::vector<Group> ends;
  std::vector<bool> seen(parties_.size());
  const std::vector<size_t> order = FinishingOrder();
  for (const size_t start : std::views::reverse(order)) {
    if (seen[start] || parties_[start].awaited_by.empty()) {
      seen[start] = true;
      continue;
    }
    Group group = Upstream({start}, seen);
    std::ranges::sort(group);
    const auto stays_within = [&](size_t member) {
      return std::ranges::all_of(parties_[member].waits_for, [&](const Edge& edge) {
        return std::ranges::binary_search(group, edge.to);
      });
    };
    if (std::ranges::all_of(group, stays_within)) ends.push_back(std::move(group));
  }
  return ends;
}

size_t WaitGraph::HeldUpBy(const Group& group) const {
  std::vector<bool> seen(parties_.size());
  return Upstream(group, seen).size() - group.size();
}

WaitGraph::Group WaitGraph::Upstream(Group group, std::vector<bool>& seen) const {
  for (const size_t member : group) seen[member] = true;
  for (size_t i = 0; i < group.size(); ++i) {
    for (const Edge& edge : parties_[group[i]].awaited_by) {
      if (seen[edge.from]) continue;
      seen[edge.from] = true;
      group.push_back(edge.from);
    }
  }
  return group;
}

std::vector<size_t> WaitGraph::FinishingOrder() const {
  std::vector<size_t> order;
  std::vector<bool> entered(parties_.size());
  // Each entry is a vertex, and the number of its edges followed so far.
  std::vector<std::pair<size_t, size_t>> trail;
  const auto enter = [&](size_t party) {
    if (!entered[party]) trail.emplace_back(party, 0);
    entered[party] = true;
  };
  for (size_t start = 0; start < parties_.size(); ++start) {
    for (enter(start); !trail.empty();) {
      auto& [party, followed] = trail.back();
      if (const std::vector<Edge>& edges = parties_[party].waits_for; followed < edges.size()) {
        enter(edges[followed++].to);
      } else {
        order.push_back(party);
        trail.pop_back();
      }
    }
  }
  return order;
}

}  // namespace weft::status
