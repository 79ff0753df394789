#pragma once

#include <memory>

#include "cli/driver/line.h"
#include "cli/perf/carrier.h"
#include "protocols/node.h"

// The two carriers. Each meets its like on the other side of `line`.

namespace weft::perf {

// The floor: bare libfabric calls on the device's first NIC, with no lock, check or recovery.
absl::StatusOr<std::unique_ptr<Carrier>> OpenBareCarrier(std::shared_ptr<Node> node, int device,
                                                         driver::Line& line,
                                                         const Carrier::Plan& plan);

// Weft's one-sided layer.
absl::StatusOr<std::unique_ptr<Carrier>> OpenLayerCarrier(std::shared_ptr<Node> node, int device,
                                                          driver::Line& line,
                                                          const Carrier::Plan& plan);

}  // namespace weft::perf
