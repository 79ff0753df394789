#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/nccl/rig/communicator.h"
#include "tests/nccl/rig/debug_log.h"
#include "tests/outage/network.h"
#include "tests/support/must.h"

namespace weft::nccl_rig {

using test::Must;
using Variables = std::map<std::string, std::string>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// The libnccl.so.2 that this run of the tests is for.
std::string NcclUnderTest();

// The context of one rank of a test's job. Its methods end the test on failure.
struct Rank {
  std::unique_ptr<Communicator> Connect() const { return Connect(all_ranks); }
  std::unique_ptr<Communicator> Connect(const std::vector<int>& members) const {
    return Must(Communicator::Create(library, rendezvous, number, members));
  }
  void Barrier() const { Must(rendezvous.Barrier(number, all_ranks)); }
  // NCCL 2.26 and 2.27 only log an error that a plugin returns during a collective. Under those
  // releases, this makes the communicator's operations fail when that line appears in the log.
  void DetectDroppedErrors(Communicator& communicator) const;

  int number;
  std::vector<int> all_ranks;
  Library& library;
  Rendezvous& rendezvous;
  const DebugLog& log;
};

// A rank that is a process, on a host that is a network namespace.
struct TcpRank : Rank {
  uint64_t BytesSent(size_t rail) const { return network.BytesSent({host, rail}); }

  size_t host;
  test::Network& network;
};

// A job on real tcp. Its NICs are wire0, wire1 and so on, and NCCL's own sockets use wire0.
struct TcpJob {
  // Runs `body` on every rank. Without network namespaces, skips the test, or fails it in CI.
  void Run(const std::function<void(const TcpRank&)>& body) const;

  int hosts = 2;
  int gpus_per_host = 1;
  size_t rails = 1;
  Variables variables;
  // The rank, if any, that is expected to die of SIGKILL.
  std::optional<int> killed_rank;
};

// A job on the simulated provider, whose endpoints must all be in one process. Its ranks are
// threads, and it has GPUDirect.
struct GpuDirectJob {
  // Runs `body` on every rank, and then `afterwards` once in the same process.
  void Run(const std::function<void(const Rank&)>& body,
           const std::function<void()>& afterwards) const;

  int hosts = 2;
  int gpus_per_host = 1;
  bool dma_buf = true;
  Variables variables;
};

}  // namespace weft::nccl_rig
