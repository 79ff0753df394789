#pragma once

#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/lock.h"
#include "mpi_api/carrier.h"

namespace weft::mpi {

// Maps Open MPI's processes to peers. Worker addresses are exchanged through Open MPI's modex at
// startup. Thread-safe.
class Directory : Pinned {
 public:
  explicit Directory(const Carrier& carrier) : carrier_(carrier) {}

  absl::Status PublishCard() const;

  // A process without a compatible address is left unreachable, for another component to serve.
  int Add(size_t count, opal_proc_t** processes, Endpoint** endpoints, opal_bitmap_t* reachable);
  int Remove(size_t count, opal_proc_t** processes, Endpoint** endpoints);

  // Returns a name such as "rank 3", for messages.
  std::string NameOf(const onesided::Peer& peer);

 private:
  absl::StatusOr<onesided::Peer*> Admit(const opal_proc_t& process) const;

  const Carrier& carrier_;
  Mutex mutex_;
  absl::flat_hash_map<const onesided::Peer*, uint32_t> ranks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::mpi
