#pragma once

#include "cli/doctor/report.h"
#include "protocols/startup/outfit.h"

// Lists every NIC as selected or rejected, including NICs that libfabric did not offer.

namespace weft::doctor {

// Also reports problems with the choice of IP interfaces.
void TakeCensus(const startup::Outfit& outfit, Checkup& checkup);
void TakeCensusWithoutANode(const fabric::Host& host, Checkup& checkup);

}  // namespace weft::doctor
