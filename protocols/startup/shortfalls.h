#pragma once

#include <string>
#include <vector>

#include "protocols/startup/outfit.h"

// Where a node offers less than its hardware should.

namespace weft::startup {

// NCCL's own transports would do better, or at least say what they use.
absl::Status RefuseTcpBesideRdma(const fabric::Inventory& inventory, const fabric::Host& host,
                                 const fabric::Library& library, const Settings& settings);

// Those that the groups show, and a lack of GPUDirect on every NIC.
std::vector<Shortfall> ShortfallsOf(const Outfit& outfit);

inline constexpr const char* kFixForGpuDirect =
    "use a libfabric that was built with CUDA, and load nvidia-peermem or a driver with dma-buf; "
    "or accept the loss with WEFT_DISABLE_GDR=1";
inline constexpr const char* kFixForNic =
    "check the NIC's link and driver (dmesg), and that this container has its device";

}  // namespace weft::startup
