#pragma once

#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/environment.h"
#include "core/log.h"
#include "core/memory_file.h"

namespace weft {

// A default for a setting that another library reads only from an environment variable.
struct Default {
  std::string name;
  // Must contain no spaces, unless `in_file` is set.
  std::string value;
  std::string reason;
  // If true, the variable is set to the path of a file that contains `value`.
  bool in_file = false;
};

// Sets defaults in the process environment. setenv races with getenv, so this replaces `environ`
// with a modified copy. Other threads may still read an earlier copy or open an injected file, so
// the injector must live as long as the process. Not thread-safe.
class Publisher : Pinned {
 public:
  enum class Audience { kLibfabric, kNccl };

  explicit Publisher(Log& log) : log_(log) {}

  // Returns the environment without the defaults that this process or a parent injected.
  static Environment UsersEnvironment();

  // Replaces the consumer's earlier defaults. A variable that the user has set keeps its value.
  absl::Status Publish(Audience audience, std::span<const Default> defaults);
  // Logs the shell commands that would set the defaults, and changes nothing.
  void Print(Audience audience, std::span<const Default> defaults);

 private:
  struct Copy {
    std::vector<std::string> entries;
    std::vector<char*> pointers;
  };

  absl::StatusOr<std::string> PathOfFileWith(const std::string& content);
  void SwapIn(const Environment& environment);

  Log& log_;
  std::list<Copy> copies_;
  std::map<std::string, MemoryFile> files_;
};

}  // namespace weft
