#pragma once

#include <string>
#include <vector>

#include "cli/status/job.h"

namespace weft::status {

// Who waits for whom in a job, which must outlive it.
class WaitGraph {
 public:
  struct Edge {
    size_t from;
    size_t to;
    // The longest wait, and what that awaits.
    double seconds;
    std::string awaits;
    // The waiter gets no answer, or has given up.
    bool unanswered;
    bool lost;
  };
  struct Party {
    // Null for a peer that has no file.
    const Process* process;
    std::string name;
    std::vector<Edge> waits_for;
    std::vector<Edge> awaited_by;
    // It neither answers nor writes, so what its last file awaited holds up no one.
    bool dead = false;
  };
  using Group = std::vector<size_t>;

  // Waits shorter than `least` seconds are those of a job at work, and are left out.
  WaitGraph(const Job& job, double least);

  // The job's processes come first, in its order.
  const std::vector<Party>& parties() const { return parties_; }

  // Where the waits end: parties that are awaited and wait for no one, each alone; and circles that
  // wait for no one outside.
  std::vector<Group> Ends() const;
  // How many others wait for the group, directly or through others.
  size_t HeldUpBy(const Group& group) const;

 private:
  void MarkDead(const Job& job, const std::vector<Edge>& edges);
  // Those that lead to the group and are not yet `seen`, with the group itself.
  Group Upstream(Group group, std::vector<bool>& seen) const;
  std::vector<size_t> FinishingOrder() const;

  std::vector<Party> parties_;
};

}  // namespace weft::status
