#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocols/control/wire.h"
#include "runtime/init/node_resources.h"

namespace weft::nccl {

// Returns the defaults that tune NCCL for an instance type.
std::vector<EnvDefault> PlatformDefaults(const init::Platform& platform);

// Weft's defaults for NCCL's environment variables, which NCCL rereads for each communicator.
class NcclEnvDefaults {
 public:
  // `resources` must outlive this object.
  explicit NcclEnvDefaults(const init::NodeResources& resources);

  // Sets the defaults. Called at each communicator's init.
  absl::Status Apply(EnvInjector& injector, Log& log, std::optional<int> nccl_version = {}) const;
  // Returns the LL protocols that NCCL's variables currently allow. Fails if one of them is unsafe
  // on these NICs, unless WEFT_ALLOW_UNSAFE_PROTO is set.
  absl::StatusOr<control::LlProtocols> AllowedProtocols() const;

 private:
  const init::NodeResources& resources_;
  const control::LlProtocols safe_protocols_;
  const std::string topo_xml_;
};

}  // namespace weft::nccl
