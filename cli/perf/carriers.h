#pragma once

#include <memory>

#include "cli/driver/line.h"
#include "cli/perf/carrier.h"
#include "protocols/node.h"

// The two RMA backends. Each connects to the same kind of backend at the other end of `bootstrap`.

namespace weft::perf {

// The floor: raw libfabric calls on the device's first NIC, with no locks, checks or recovery.
absl::StatusOr<std::unique_ptr<Carrier>> OpenBareCarrier(std::shared_ptr<Node> node, int device,
                                                         driver::Line& line,
                                                         const Carrier::Plan& plan);

// Weft's one-sided layer.
absl::StatusOr<std::unique_ptr<Carrier>> OpenLayerCarrier(std::shared_ptr<Node> node, int device,
                                                          driver::Line& line,
                                                          const Carrier::Plan& plan);

}  // namespace weft::perf
