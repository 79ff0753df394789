#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "tests/soft_efa/command_channel.h"

namespace weft::soft_efa {

std::optional<Mistake> ParseMistake(std::string_view name);
// Returns nullopt for a status that a correct program can get.
std::optional<Mistake> MistakeForStatus(CompletionStatus status);

// Prints each kind of mistake once for each process, and remembers those that are not allowed.
class MistakeLog {
 public:
  explicit MistakeLog(MistakeMask allowed) : allowed_(allowed) {}

  // `subject` names the operation or object at fault, such as "a write".
  void Report(Mistake mistake, pid_t process, std::string_view subject);
  // Returns the disallowed mistakes since the last call.
  MistakeMask Take() { return std::exchange(seen_, 0); }

 private:
  const MistakeMask allowed_;
  MistakeMask seen_ = 0;
  std::set<std::pair<pid_t, Mistake>> printed_;
};

}  // namespace weft::soft_efa
