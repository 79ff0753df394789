#pragma once

#include <vector>

#include "cli/check/cases/case.h"

namespace weft::check {

// The ABI's.
std::vector<Case> SetUpCases();
std::vector<Case> TransferCases();

// Weft's promises.
std::vector<Case> BadInputCases();
std::vector<Case> CapacityCases();
std::vector<Case> DepartureCases();

}  // namespace weft::check
