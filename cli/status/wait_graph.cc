#include "cli/status/wait_graph.h"

#include <algorithm>
#include <ranges>

namespace weft::status {
namespace {

// The label under which a metrics file sums up the peers that it does not list individually.
constexpr std::string_view kUnnamedPeers = "other";

std::optional<WaitGraph::Edge> LongestWaitFor(const Peer& peer, double min_seconds) {
  WaitGraph::Edge edge{.unanswered = peer.unresponsive(), .lost = peer.lost};
  for (const auto& [awaits, wait] : peer.counters.waits) {
    if (wait.requests == 0 || wait.oldest < std::max(min_seconds, edge.seconds)) continue;
    edge.seconds = wait.oldest;
    edge.awaits = awaits;
  }
  if (edge.awaits.empty() && !peer.lost) return std::nullopt;
  return edge;
}

}  // namespace

WaitGraph::WaitGraph(const Job& job, double min_seconds) {
  const std::vector<Process>& processes = job.processes();
  for (const Process& process : processes) vertices_.push_back({&process, NameOf(process)});
  absl::flat_hash_map<std::string, size_t> unknown_peers;
  const auto vertex_of = [&](const std::string& worker_id, const Peer& peer) {
    if (const Process* known = job.ProcessOf(worker_id, peer)) {
      return static_cast<size_t>(known - processes.data());
    }
    const auto [entry, is_new] =
        unknown_peers.try_emplace(NameOf("", peer.host, peer.pid), vertices_.size());
    if (is_new) vertices_.push_back({nullptr, entry->first});
    return entry->second;
  };

  std::vector<Edge> edges;
  for (size_t from = 0; from < processes.size(); ++from) {
    if (!job.IsCurrent(processes[from])) continue;
    for (const auto& [name, device] : processes[from].devices) {
      for (const auto& [worker_id, peer] : device.peers) {
        std::optional<Edge> edge = LongestWaitFor(peer, min_seconds);
        if (!edge || worker_id == kUnnamedPeers) continue;
        // Requests that an ended process left open block no one.
        if (processes[from].ended && !edge->lost) continue;
        edge->from = from;
        edge->to = vertex_of(worker_id, peer);
        if (edge->to != from) edges.push_back(*edge);
      }
    }
  }
  MarkDead(job, edges);
  for (const Edge& edge : edges) {
    if (vertices_[edge.from].dead) continue;
    vertices_[edge.from].waits_for.push_back(edge);
    vertices_[edge.to].awaited_by.push_back(edge);
  }
}

// Trusts only reports from processes that others can still reach, since an isolated process sees
// all of its peers as unresponsive.
void WaitGraph::MarkDead(const Job& job, const std::vector<Edge>& edges) {
  std::vector<bool> is_unanswered(vertices_.size());
  for (const Edge& edge : edges) is_unanswered[edge.to] = is_unanswered[edge.to] || edge.unanswered;
  for (const Edge& edge : edges) {
    Vertex& vertex = vertices_[edge.to];
    vertex.dead |= edge.unanswered && !is_unanswered[edge.from] && vertex.process != nullptr &&
                   job.StateOf(*vertex.process) == Job::State::kSilent;
  }
}

// Finds strongly connected components by Kosaraju's algorithm, without recursion.
std::vector<WaitGraph::Group> WaitGraph::Sinks() const {
  std::vector<Group> sinks;
  std::vector<bool> seen(vertices_.size());
  const std::vector<size_t> order = PostOrder();
  for (const size_t start : std::views::reverse(order)) {
    if (seen[start] || vertices_[start].awaited_by.empty()) {
      seen[start] = true;
      continue;
    }
    Group group = CollectWaiters({start}, seen);
    std::ranges::sort(group);
    const auto stays_within = [&](size_t member) {
      return std::ranges::all_of(vertices_[member].waits_for, [&](const Edge& edge) {
        return std::ranges::binary_search(group, edge.to);
      });
    };
    if (std::ranges::all_of(group, stays_within)) sinks.push_back(std::move(group));
  }
  return sinks;
}

size_t WaitGraph::CountBlockedBy(const Group& group) const {
  std::vector<bool> seen(vertices_.size());
  return CollectWaiters(group, seen).size() - group.size();
}

WaitGraph::Group WaitGraph::CollectWaiters(Group group, std::vector<bool>& seen) const {
  for (const size_t member : group) seen[member] = true;
  for (size_t i = 0; i < group.size(); ++i) {
    for (const Edge& edge : vertices_[group[i]].awaited_by) {
      if (seen[edge.from]) continue;
      seen[edge.from] = true;
      group.push_back(edge.from);
    }
  }
  return group;
}

std::vector<size_t> WaitGraph::PostOrder() const {
  std::vector<size_t> order;
  std::vector<bool> entered(vertices_.size());
  // Each entry is a vertex, and the number of its edges followed so far.
  std::vector<std::pair<size_t, size_t>> stack;
  const auto enter = [&](size_t vertex) {
    if (!entered[vertex]) stack.emplace_back(vertex, 0);
    entered[vertex] = true;
  };
  for (size_t start = 0; start < vertices_.size(); ++start) {
    for (enter(start); !stack.empty();) {
      auto& [vertex, followed] = stack.back();
      if (const std::vector<Edge>& edges = vertices_[vertex].waits_for; followed < edges.size()) {
        enter(edges[followed++].to);
      } else {
        order.push_back(vertex);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace weft::status
