#pragma once

#include <span>

#include "cli/doctor/report.h"

// How two nodes go together, as far as that shows without any traffic.

namespace weft::doctor {

// Whether both have started, with the same provider and protocol.
bool CanTalk(const Checkup& node, const Checkup& peer);
Findings Differences(const Checkup& node, const Checkup& peer);

struct NicPair {
  size_t one;
  size_t other;

  bool operator==(const NicPair&) const = default;
};

// As a job would pair them. A NIC that is left over, on either side, shares another's partner.
std::vector<NicPair> PairUp(std::span<const KeptNic> ones, std::span<const KeptNic> others);

}  // namespace weft::doctor
