#pragma once

#include "cli/doctor/report.h"
#include "protocols/startup/outfit.h"

// Accounts for every NIC, also for those that libfabric has never offered to Weft.

namespace weft::doctor {

// With what is wrong about the choice of IP interfaces.
void TakeCensus(const startup::Outfit& outfit, Checkup& checkup);
void TakeCensusWithoutANode(const fabric::Host& host, Checkup& checkup);

}  // namespace weft::doctor
