#pragma once

#include "protocols/control/wire.h"
#include "runtime/init/node_resources.h"

namespace weft::init {

// Weft's defaults for NCCL's environment variables, which NCCL rereads for each communicator.
class NcclEnvDefaults {
 public:
  explicit NcclEnvDefaults(const NodeResources& resources);

  control::LlProtocols safe_protocols() const { return safe_protocols_; }

  // Sets the defaults. Called at each communicator's init.
  absl::Status Apply(EnvInjector& injector, Log& log, std::optional<int> nccl_version = {}) const;
  // Returns the LL protocols that NCCL's variables currently allow. Fails if one of them is unsafe
  // on these NICs, unless WEFT_ALLOW_UNSAFE_PROTO is set.
  absl::StatusOr<control::LlProtocols> AllowedProtocols() const;

 private:
  const NodeResources& resources_;
  const control::LlProtocols safe_protocols_;
  const std::string topo_xml_;
};

}  // namespace weft::init
