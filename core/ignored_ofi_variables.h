#pragma once

#include <span>
#include <string_view>

namespace weft {

// A variable of aws-ofi-nccl for which Weft has no setting.
struct IgnoredOfiVariable {
  // Without the OFI_NCCL_ prefix.
  std::string_view name;
  std::string_view reason;
};

std::span<const IgnoredOfiVariable> IgnoredOfiVariables();

}  // namespace weft
