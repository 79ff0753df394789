#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <string_view>

#include "cli/check/cases/case.h"
#include "cli/check/cases/side.h"

namespace weft::check {

enum class Verdict { kPassed, kFailed, kSkipped };

template <size_t kCapacity>
struct BoardText {
  void Set(std::string_view text) { size = text.copy(bytes.data(), kCapacity); }
  std::string_view view() const { return {bytes.data(), std::min(size, kCapacity)}; }

  size_t size;
  std::array<char, kCapacity> bytes;
};

// What one side is doing, for when it can no longer say. The texts are literals, which lie at the
// same address in every process that was forked from the command.
struct Whereabouts {
  enum class State { kRunning, kFrozen, kGone };

  std::atomic<pid_t> process;
  std::atomic<State> state;
  // The call to the plugin that it is in, if any, and how many it has begun.
  std::atomic<const char*> call;
  std::atomic<uint64_t> calls;
  std::atomic<const char*> awaited;
  // It has passed, and only has to exit.
  std::atomic<bool> finished;
  // The case itself kills it.
  std::atomic<bool> doomed;
};

// The memory that the processes of one case share. It starts as zeroes.
struct Board {
  std::array<Whereabouts, 2> sides;
  Facts facts;

  // The first side to fail or skip claims the right to say why, and has ruled once it has.
  std::atomic<bool> claimed;
  std::atomic<bool> ruled;
  Verdict verdict;
  BoardText<2048> reason;
  // The warden fills it in at the end.
  BoardText<32768> log;
};

// How a reason names a side.
inline const char* SideName(Sides sides, size_t index) {
  if (sides == Sides::kOne) return "the process";
  return index == 0 ? "the sender" : "the receiver";
}

}  // namespace weft::check
