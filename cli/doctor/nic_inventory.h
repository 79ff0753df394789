#pragma once

#include "cli/doctor/report.h"
#include "runtime/init/node_resources.h"

// Lists every NIC as selected or rejected, including NICs that libfabric did not offer.

namespace weft::doctor {

// Also reports problems with the choice of IP interfaces.
void InventoryNics(const init::NodeResources& resources, NodeReport& report);
void InventoryNicsWithoutRuntime(const fabric::HostTopology& host, NodeReport& report);

}  // namespace weft::doctor
