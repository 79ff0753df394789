#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <string_view>

#include "cli/check/cases/case.h"
#include "cli/check/cases/case_side.h"
#include "cli/driver/child_process.h"

namespace weft::check {

enum class Verdict { kPassed, kFailed, kSkipped };

template <size_t kCapacity>
struct FixedString {
  void Set(std::string_view text) { size = text.copy(bytes.data(), kCapacity); }
  std::string_view view() const { return {bytes.data(), std::min(size, kCapacity)}; }

  size_t size;
  std::array<char, kCapacity> bytes;
};

// What one side's process is doing, so that a crash or hang can be explained. The strings are
// literals, which have the same address in every process forked from the command.
struct SideStatus {
  using State = driver::ChildProcess::State;

  std::atomic<pid_t> pid;
  std::atomic<State> state;
  // The plugin call in progress, if any, and the number of calls started so far.
  std::atomic<const char*> current_call;
  std::atomic<uint64_t> call_count;
  std::atomic<const char*> waiting_for;
  // The side has passed, and only has to exit.
  std::atomic<bool> passed;
  // The case kills this side on purpose.
  std::atomic<bool> kill_expected;
};

// Shared memory between the processes of one case. Zero-initialized.
struct SharedStatus {
  std::array<SideStatus, 2> sides;
  PluginFacts facts;

  // The first side to fail or skip sets `verdict_claimed`, writes `verdict` and `reason`, and then
  // sets `verdict_ready`.
  std::atomic<bool> verdict_claimed;
  std::atomic<bool> verdict_ready;
  Verdict verdict;
  FixedString<2048> reason;
  // Written by the supervisor when the case ends.
  FixedString<32768> log;
};

// The name of a side in failure messages.
inline const char* SideName(Sides sides, size_t index) {
  if (sides == Sides::kOne) return "the process";
  return index == 0 ? "the sender" : "the receiver";
}

}  // namespace weft::check
