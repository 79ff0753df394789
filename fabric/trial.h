#pragma once

#include "fabric/cuda.h"
#include "fabric/discovery.h"

namespace weft::fabric {

// The result of probing a NIC. fi_info alone does not show whether a capability actually works.
struct Trial {
  Abilities abilities;
  // Why the corresponding capabilities are missing, if they are.
  absl::Status gpu_pointers;
  absl::Status dma_buf;
};

// Opens an endpoint, and registers `buffer` unless it is null. Fails if the NIC is unusable.
absl::StatusOr<Trial> TryNic(const Library& library, const Nic& nic, ProtocolChoice protocol,
                             const Cuda::Sample* sample, const Settings& settings);

}  // namespace weft::fabric
