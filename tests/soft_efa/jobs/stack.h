#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "tests/outage/job.h"

namespace weft::test {

// What a job runs on, between Weft and the device.
struct Stack {
  // "efa_direct_rdma_2_6".
  std::string Name() const;
  // With which a rank chooses it, on the newest model of NIC. A device has `rails` NICs, and no
  // standby unless `more` says so.
  Variables Choose(size_t rails, Variables more = {}) const;

  std::string provider;
  std::string protocol;
  // Of libfabric.
  std::string release;
};

void PrintTo(const Stack& stack, std::ostream* out);

// Both providers and protocols on the oldest and newest release, or on those between as well.
enum class Releases { kOldestAndNewest, kAll };
std::vector<Stack> Stacks(Releases releases);
// Only these can fail over.
std::vector<Stack> RdmaStacks(Releases releases);

// Sets them for good, in a process that has one thread.
void Export(const Variables& variables);

}  // namespace weft::test
