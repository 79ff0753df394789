#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/lock.h"
#include "mpi_api/btl_module.h"

namespace weft::mpi {

// Maps Open MPI's processes to peers. Worker addresses are exchanged through Open MPI's modex at
// startup. Thread-safe.
class ProcTable : NonMovable {
 public:
  explicit ProcTable(const BtlModule& btl) : btl_(btl) {}

  absl::Status PublishAddress() const;

  // A process without a compatible address is left unreachable, for another component to serve.
  int AddProcs(size_t count, opal_proc_t** processes, Endpoint** endpoints,
               opal_bitmap_t* reachable);
  int DelProcs(size_t count, opal_proc_t** processes, Endpoint** endpoints);

  // Returns a name such as "rank 3", for messages.
  std::string NameOf(const onesided::Peer& peer);

 private:
  absl::StatusOr<onesided::Peer*> AddPeer(const opal_proc_t& process) const;

  const BtlModule& btl_;
  Mutex mutex_;
  absl::flat_hash_map<const onesided::Peer*, uint32_t> ranks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::mpi
