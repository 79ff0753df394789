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
bool IsFailingProcess() {
  const bool younger = std::ranges::any_of(
      std::filesystem::directory_iterator(Variable("FAILING_PID_DIR")),
      [](const auto& entry) { return std::stoi(entry.path().filename()) < getpid(); });
  return younger == (Variable("FAILING_PROCESS") == "younger");
}

nccl::NetVtable<12> FailingVtable() noexcept {
  nccl::NetVtable<12> table = WeftVtable();
  table.listen = [](auto... arguments) {
    const std::ofstream entry(Variable("FAILING_PID_DIR") + "/" + std::to_string(getpid()));
    return WeftVtable().listen(arguments...);
  };
  table.irecv = [](auto... arguments) {
    return IsFailingProcess() ? nccl::Result::kSystemError : WeftVtable().irecv(arguments...);
  };
  table.finalize = [](void* context) {
    const auto result = WeftVtable().finalize(context);
    if (IsFailingProcess()) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return result;
  };
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const nccl::NetVtable<12> ncclNetPlugin_v12 =
    FailingVtable();

}  // namespace weft
