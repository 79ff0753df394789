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

// Something that another library takes only from an environment variable.
struct Default {
  std::string name;
  // One word, unless it is the content of a file.
  std::string value;
  std::string reason;
  // The variable names a file, which holds `value`.
  bool in_file = false;
};

// Puts defaults into the process's environment. setenv races with getenv, so it swaps in a copy of
// the whole array. Any thread may still be reading an earlier copy, or about to open one of its
// files: a publisher must live as long as the process. Not thread-safe.
class Publisher : Pinned {
 public:
  enum class Audience { kLibfabric, kNccl };

  explicit Publisher(Log& log) : log_(log) {}

  // The process's variables, without the defaults that it or a parent process has published.
  static Environment UsersEnvironment();

  // Replaces the audience's earlier defaults. A variable that the user has set keeps its value.
  absl::Status Publish(Audience audience, std::span<const Default> defaults);
  // Only tells the user how to set them.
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
