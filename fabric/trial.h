#pragma once

#include "fabric/cuda.h"
#include "fabric/discovery.h"

namespace weft::fabric {

// What a NIC did when it was tried. fi_info only says what a provider hopes to do.
struct Trial {
  Abilities abilities;
  // Why it lacks those abilities.
  absl::Status gpu_pointers;
  absl::Status dma_buf;
};

// Opens an endpoint, and registers the sample, if there is one. Fails if the NIC is of no use.
absl::StatusOr<Trial> TryNic(const Library& library, const Nic& nic, ProtocolChoice protocol,
                             const Cuda::Sample* sample, const Settings& settings);

}  // namespace weft::fabric
