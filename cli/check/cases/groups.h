#pragma once

#include <vector>

#include "cli/check/cases/case.h"

namespace weft::check {

// Mostly abi.* cases.
std::vector<Case> SetupCases();
std::vector<Case> TransferCases();

// promise.* cases.
std::vector<Case> BadInputCases();
std::vector<Case> CapacityCases();
std::vector<Case> TeardownCases();

}  // namespace weft::check
