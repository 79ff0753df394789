#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fabric/cuda.h"
#include "fabric/discovery.h"
#include "fabric/gdrcopy.h"
#include "fabric/grouping.h"
#include "protocols/startup/platform.h"

namespace weft::startup {

// A way in which the node falls short of its hardware, such as a missing NIC or no GPUDirect.
struct Shortfall {
  std::string text;
  std::string fix;
  // True if the user may have chosen this, as with a container without GPUs.
  bool may_be_meant = false;
};

// The settings, libraries, NICs and GPUs that the runtime found and probed at startup.
struct Outfit {
  // Also sets libfabric's environment defaults, and warns of each degradation on stderr.
  static absl::StatusOr<Outfit> Assemble(const Environment& environment, Publisher& publisher,
                                         Log& log);

  // Null unless some NIC can access GPU memory.
  const fabric::Cuda* gpu_direct() const { return no_gpu_direct.ok() ? cuda.get() : nullptr; }
  double LatencyMicroseconds() const;
  // Records the degradation, and warns of it on stderr.
  void Note(Shortfall shortfall, Log& log);

  Settings settings;
  fabric::Library library;
  fabric::Host host;
  fabric::Inventory inventory;
  Platform platform;

  // Null without a CUDA driver, or under WEFT_DISABLE_GDR.
  std::unique_ptr<fabric::Cuda> cuda;
  // Each status here is OK if its feature works, and otherwise says why it does not.
  absl::Status no_gpu_direct;
  absl::Status no_dma_buf;
  // Null unless atomics in GPU memory need GDRCopy, and it works.
  std::unique_ptr<fabric::GdrCopy> gdrcopy;
  absl::Status no_gpu_atomics;
  // The host's GPUs that this process may use.
  std::vector<std::string> own_gpus;

  // The groups point into `nic_list` and `host`. Each group that has a NIC is a device.
  std::vector<fabric::RailGroup> groups;
  std::vector<Shortfall> shortfalls;
};

// Fails with a list of every WEFT_REQUIRE condition that is not met.
absl::Status CheckRequirements(const Outfit& outfit);

// Sets the defaults in the environment or, with WEFT_SET_ENV off, only prints them.
absl::Status Offer(Publisher& publisher, Publisher::Audience audience,
                   std::span<const Default> defaults, const Settings& settings);

}  // namespace weft::startup
