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
struct EnvDefault {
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
class EnvInjector : NonMovable {
 public:
  enum class Consumer { kLibfabric, kNccl };

  explicit EnvInjector(Log& log) : log_(log) {}

  // Returns the environment without the defaults that this process or a parent injected.
  static Environment UserEnvironment();

  // Replaces the consumer's earlier defaults. A variable that the user has set keeps its value.
  absl::Status Inject(Consumer consumer, std::span<const EnvDefault> defaults);
  // Logs the shell commands that would set the defaults, and changes nothing.
  void PrintExports(Consumer consumer, std::span<const EnvDefault> defaults);

 private:
  struct EnvironCopy {
    std::vector<std::string> entries;
    std::vector<char*> pointers;
  };

  absl::StatusOr<std::string> GetOrCreateFile(const std::string& content);
  void ReplaceEnviron(const Environment& environment);

  Log& log_;
  std::list<EnvironCopy> copies_;
  std::map<std::string, MemoryFile> files_;
};

}  // namespace weft
