#pragma once

#include <string>
#include <vector>

#include "protocols/startup/outfit.h"

// Where a node offers less than its hardware should, or than the job demands.

namespace weft::startup {

// NCCL's own transports would do better, or at least say what they use.
absl::Status RefuseTcpBesideRdma(const fabric::Profile& chosen, const fabric::Host& host,
                                 const fabric::Library& library, const Settings& settings);

// One alert each.
std::vector<std::string> ShortfallsOf(const Outfit& outfit);

// Fails with all of WEFT_REQUIRE that is not met.
absl::Status CheckRequirements(const Outfit& outfit);

}  // namespace weft::startup
