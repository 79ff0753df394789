// Wraps Weft. In one of two processes every receive fails, and that process is slow to exit, so its
// peer fails and exits first. FAILING_PID_DIR is an empty directory in which both record their
// pids. FAILING_PROCESS is "older" or "younger".

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "tests/cli/wrapped_plugin.h"

namespace weft {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value != nullptr ? value : "";
}

// Both processes have recorded their pids by the time that they are connected.
bool IsTheOneToFail() {
  const bool younger = std::ranges::any_of(
      std::filesystem::directory_iterator(Variable("FAILING_ROLL")),
      [](const auto& entry) { return std::stoi(entry.path().filename()) < getpid(); });
  return younger == (Variable("FAILING_PROCESS") == "younger");
}

nccl::Table<12> Failing() noexcept {
  nccl::Table<12> table = Honest();
  table.listen = [](auto... arguments) {
    const std::ofstream entry(Variable("FAILING_ROLL") + "/" + std::to_string(getpid()));
    return Honest().listen(arguments...);
  };
  table.receive = [](auto... arguments) {
    return IsTheOneToFail() ? nccl::Result::kSystemError : Honest().receive(arguments...);
  };
  table.finalize = [](void* context) {
    const auto result = Honest().finalize(context);
    if (IsTheOneToFail()) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return result;
  };
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const nccl::Table<12> ncclNetPlugin_v12 = Failing();

}  // namespace weft
