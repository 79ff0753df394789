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

// Where a node offers less than its hardware should.
struct Shortfall {
  std::string text;
  std::string fix;
  // It may be just what the user has arranged, such as a container without GPUs.
  bool may_be_meant = false;
};

// All that a node has found at its start, and has seen to work.
struct Outfit {
  // Publishes libfabric's defaults on the way, and alerts of whatever is less than it should be.
  static absl::StatusOr<Outfit> Assemble(const Environment& environment, Publisher& publisher,
                                         Log& log);

  // Null unless some NIC reaches GPU memory.
  const fabric::Cuda* gpu_direct() const { return no_gpu_direct.ok() ? cuda.get() : nullptr; }
  double LatencyMicroseconds() const;
  // Alerts of it, and keeps it.
  void Note(Shortfall shortfall, Log& log);

  Settings settings;
  fabric::Library library;
  fabric::Host host;
  fabric::Inventory inventory;
  Platform platform;

  // Null without a driver.
  std::unique_ptr<fabric::Cuda> cuda;
  absl::Status no_gpu_direct;
  absl::Status no_dma_buf;
  // Null unless atomics in GPU memory need it, and it works.
  std::unique_ptr<fabric::GdrCopy> gdrcopy;
  absl::Status no_gpu_atomics;
  // Those of the host's that this process may use.
  std::vector<std::string> own_gpus;

  // They borrow from the inventory and the host. Each that has a NIC is a device.
  std::vector<fabric::RailGroup> groups;
  std::vector<Shortfall> shortfalls;
};

// Fails with all of WEFT_REQUIRE that is not met.
absl::Status CheckRequirements(const Outfit& outfit);

// With WEFT_SET_ENV off, it only prints them.
absl::Status Offer(Publisher& publisher, Publisher::Audience audience,
                   std::span<const Default> defaults, const Settings& settings);

}  // namespace weft::startup
