#pragma once

#include "protocols/link/wire.h"
#include "protocols/startup/outfit.h"

namespace weft::startup {

// What NCCL must be told through its variables, which it reads anew for each communicator.
class Guidance {
 public:
  explicit Guidance(const Outfit& outfit);

  link::LlProtocols safe() const { return safe_; }

  // For a communicator that is starting.
  absl::Status Give(Publisher& publisher, Log& log, std::optional<int> nccl_version = {}) const;
  // What NCCL's variables let it use as they stand now. Fails if some of that is not safe.
  absl::StatusOr<link::LlProtocols> Judge() const;

 private:
  const Outfit& outfit_;
  const link::LlProtocols safe_;
  const std::string topology_;
};

}  // namespace weft::startup
