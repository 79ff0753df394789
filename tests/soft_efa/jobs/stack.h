#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "tests/outage/job.h"

namespace weft::test {

// A combination of provider, protocol and libfabric release.
struct Stack {
  // For example, "efa_direct_rdma_2_6".
  std::string Name() const;
  // Returns the variables that select this stack on the newest NIC model. A device has `rails`
  // NICs, and no standby unless `extra` sets one.
  Variables ToVariables(size_t rails, Variables extra = {}) const;

  std::string provider;
  std::string protocol;
  // The release of libfabric.
  std::string release;
};

void PrintTo(const Stack& stack, std::ostream* out);

// Stacks covers both providers and protocols, on the oldest and newest release or on all releases.
enum class Releases { kOldestAndNewest, kAll };
std::vector<Stack> Stacks(Releases releases);
// Returns the stacks that use rdma, the only protocol that can fail over.
std::vector<Stack> RdmaStacks(Releases releases);

// Sets the variables permanently. The process must have a single thread.
void Export(const Variables& variables);

}  // namespace weft::test
