#pragma once

#include <memory>

#include "cli/driver/bootstrap_socket.h"
#include "cli/perf/rma_backend.h"
#include "runtime/runtime.h"

// The two RMA backends. Each connects to the same kind of backend at the other end of `bootstrap`.

namespace weft::perf {

// The floor: raw libfabric calls on the device's first NIC, with no locks, checks or recovery.
absl::StatusOr<std::unique_ptr<RmaBackend>> OpenRawOfiBackend(std::shared_ptr<Runtime> runtime,
                                                              int device,
                                                              driver::BootstrapSocket& bootstrap,
                                                              const RmaBackend::Params& params);

// Weft's one-sided layer.
absl::StatusOr<std::unique_ptr<RmaBackend>> OpenWeftBackend(std::shared_ptr<Runtime> runtime,
                                                            int device,
                                                            driver::BootstrapSocket& bootstrap,
                                                            const RmaBackend::Params& params);

}  // namespace weft::perf
