#pragma once

#include "nccl_api/root.h"

namespace weft::nccl {

Properties<12> Describe(Root& root, Node& node, const Device& device);
absl::StatusOr<Properties<12>> DescribeOneSided(Root& root, const team::Offer& offer, int device);
// The properties of the one device that is reported while an init failure is deferred.
Properties<12> Placeholder();

}  // namespace weft::nccl
