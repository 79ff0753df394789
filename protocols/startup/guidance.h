#pragma once

#include "protocols/link/wire.h"
#include "protocols/startup/outfit.h"

namespace weft::startup {

// Weft's defaults for NCCL's environment variables, which NCCL rereads for each communicator.
class Guidance {
 public:
  explicit Guidance(const Outfit& outfit);

  link::LlProtocols safe() const { return safe_; }

  // Sets the defaults. Called at each communicator's init.
  absl::Status Give(Publisher& publisher, Log& log, std::optional<int> nccl_version = {}) const;
  // Returns the LL protocols that NCCL's variables currently allow. Fails if one of them is unsafe
  // on these NICs, unless WEFT_ALLOW_UNSAFE_PROTO is set.
  absl::StatusOr<link::LlProtocols> Judge() const;

 private:
  const Outfit& outfit_;
  const link::LlProtocols safe_;
  const std::string topology_;
};

}  // namespace weft::startup
