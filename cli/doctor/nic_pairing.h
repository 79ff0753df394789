#pragma once

#include <span>

#include "cli/doctor/report.h"

// Compares two nodes' reports and pairs their NICs, without any traffic.

namespace weft::doctor {

// Whether init succeeded on both nodes, with the same provider and protocol.
bool AreCompatible(const NodeReport& node, const NodeReport& peer);
Findings CompareNodes(const NodeReport& node, const NodeReport& peer);

struct NicPair {
  size_t client;
  size_t server;

  bool operator==(const NicPair&) const = default;
};

// Pairs NICs as a job would. A leftover NIC on either side shares an already paired remote NIC.
std::vector<NicPair> PairNics(std::span<const SelectedNic> client_nics,
                              std::span<const SelectedNic> server_nics);

}  // namespace weft::doctor
