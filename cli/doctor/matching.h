#pragma once

#include <span>

#include "cli/doctor/report.h"

// Compares two nodes' reports and pairs their NICs, without any traffic.

namespace weft::doctor {

// Whether init succeeded on both nodes, with the same provider and protocol.
bool CanTalk(const Checkup& node, const Checkup& peer);
Findings Differences(const Checkup& node, const Checkup& peer);

struct NicPair {
  size_t one;
  size_t other;

  bool operator==(const NicPair&) const = default;
};

// Pairs NICs as a job would. A leftover NIC on either side shares an already paired remote NIC.
std::vector<NicPair> PairUp(std::span<const KeptNic> ones, std::span<const KeptNic> others);

}  // namespace weft::doctor
