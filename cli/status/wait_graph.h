#pragma once

#include <string>
#include <vector>

#include "cli/status/job.h"

namespace weft::status {

// The wait-for graph of a job. The Job must outlive it.
class WaitGraph {
 public:
  struct Edge {
    size_t from;
    size_t to;
    // The longest wait's duration, and its "awaits" label.
    double seconds;
    std::string awaits;
    // Whether `to` is unresponsive to `from`, and whether `from` has declared it lost.
    bool unanswered;
    bool lost;
  };
  struct Vertex {
    // Null for a peer that has no metrics file.
    const Process* process;
    std::string name;
    std::vector<Edge> waits_for;
    std::vector<Edge> awaited_by;
    // The process neither responds nor writes metrics, so the waits in its last file are ignored.
    bool dead = false;
  };
  using Group = std::vector<size_t>;

  // Waits shorter than `min_seconds` are normal in a running job, and are left out.
  WaitGraph(const Job& job, double min_seconds);

  // The first vertices are job.processes(), in the same order.
  const std::vector<Vertex>& vertices() const { return vertices_; }

  // Returns the sink components: single vertices that are awaited but wait for no one, and cycles
  // that wait for no one outside.
  std::vector<Group> Sinks() const;
  // Counts the other vertices that wait for the group, directly or transitively.
  size_t CountBlockedBy(const Group& group) const;

 private:
  void MarkDead(const Job& job, const std::vector<Edge>& edges);
  // Returns the group, plus every vertex not yet `seen` that transitively waits for it.
  Group CollectWaiters(Group group, std::vector<bool>& seen) const;
  std::vector<size_t> PostOrder() const;

  std::vector<Vertex> vertices_;
};

}  // namespace weft::status
