#pragma once

#include <string>
#include <vector>

#include "protocols/startup/outfit.h"

// Detects where a node falls short of its hardware.

namespace weft::startup {

// Fails if a host with an RDMA NIC got only an IP provider that FI_PROVIDER does not name. NCCL's
// own transports would do better there, or at least report what they use.
absl::Status RefuseTcpBesideRdma(const fabric::Inventory& inventory, const fabric::Host& host,
                                 const fabric::Library& library, const Settings& settings);

// Finds missing NICs, devices with mixed GPUDirect support, and a node-wide lack of GPUDirect.
std::vector<Shortfall> ShortfallsOf(const Outfit& outfit);

inline constexpr const char* kFixForGpuDirect =
    "use a libfabric that was built with CUDA, and load nvidia-peermem or a driver with dma-buf; "
    "or accept the loss with WEFT_DISABLE_GDR=1";
inline constexpr const char* kFixForNic =
    "check the NIC's link and driver (dmesg), and that this container has its device";

}  // namespace weft::startup
