#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <optional>
#include <string>

#include "fabric/graveyard.h"
#include "fabric/profile.h"
#include "fabric/subnet.h"

namespace weft::fabric {

// What a trial on a NIC has shown.
struct Abilities {
  bool reaches_gpus() const { return gpu_pointers || dma_buf; }

  // The two ways to register GPU memory.
  bool gpu_pointers = false;
  bool dma_buf = false;
  // On a coherent GPU, NCCL maps its buffers over PCIe for a NIC that is near. Only a NIC in the
  // GPU's IOMMU group can take those.
  bool pcie_dma_buf = false;
  // Its endpoints promise to call no CUDA.
  bool shuns_cuda = false;
  // For the operation that carries the protocol's data.
  Wholeness wholeness = Wholeness::kNothing;
  // The endpoint option that it takes to have that, if any.
  std::optional<int> order_option;
};

// One NIC, as one provider offers it. Immutable after its trial.
struct Nic {
  bool has_hmem() const { return (info->caps & FI_HMEM) != 0; }
  // Whether it takes the buffers that NCCL makes for `other`.
  bool CanStandBy(const Nic& other) const {
    return abilities.pcie_dma_buf || !other.abilities.pcie_dma_buf;
  }
  bool applies_atomics() const { return profile.native_atomics && (info->caps & FI_ATOMIC) != 0; }

  // Unique in this process.
  std::string name;
  // Borrowed from the Inventory. Not const only because libfabric's signatures are not.
  fi_info* info;
  Profile profile;
  // Resolved, and ending in a PCI address; empty for a NIC that is on no PCI bus.
  std::string pci_path;
  // 0 if unknown.
  uint64_t megabits_per_second;
  // Among those of its PCI function, from 1.
  int port = 1;
  int tag_bits;
  Abilities abilities;
  // Empty unless the provider runs over IP.
  Subnet subnet;
  // Null unless the provider needs one.
  std::unique_ptr<Graveyard> graveyard;
};

}  // namespace weft::fabric
