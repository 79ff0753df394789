#pragma once

#include "cli/doctor/report.h"

namespace weft::doctor {

// This process's `ulimit -l`.
uint64_t LockableBytes();

// For a node whose NICs pin the memory that they use.
void JudgeLockedMemory(Checkup& checkup);
// `exempt` is for a process that may exceed its limit.
std::optional<Finding> FindingOnLockedMemory(uint64_t lockable_bytes, bool exempt);

}  // namespace weft::doctor
