#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/driver/comm_driver.h"

namespace weft::driver {

using CommDrivers = std::vector<std::unique_ptr<CommDriver>>;

// A plugin on one device, from init to finalize. Must outlive its comms.
class Rank : NonMovable {
 public:
  struct Connections {
    CommDrivers sending;
    CommDrivers receiving;
  };
  // Takes the handles of our listeners, and returns the handles that we should connect to.
  using HandleExchange =
      absl::FunctionRef<absl::StatusOr<std::vector<Handle>>(std::vector<Handle>)>;

  // The plugin's warnings go to stderr, and with NCCL_DEBUG=INFO its other messages too.
  // Several devices are fused into one.
  static absl::StatusOr<std::unique_ptr<Rank>> Create(const std::string& path,
                                                      const std::vector<int>& devices = {0});
  ~Rank() { plugin_->Finalize(); }

  Plugin& plugin() { return *plugin_; }
  // The libfabric provider chosen at init. Empty unless the plugin is Weft.
  const std::string& provider() const { return provider_; }

  // Listens `receiving` times, then polls all its connects and accepts in turn, as NCCL does.
  absl::StatusOr<Connections> Connect(size_t receiving, HandleExchange exchange);

 private:
  Rank(std::unique_ptr<Plugin> plugin, int device) : plugin_(std::move(plugin)), device_(device) {}

  const std::unique_ptr<Plugin> plugin_;
  int device_;
  std::string provider_;
};

// Points tcp at loopback, unless the user has chosen an interface. Call before any thread starts.
void DefaultToLoopback();
// Sets an environment variable unless it is already set. Call before any thread starts.
void SetDefaultVariable(const char* name, const char* value);
// Raises the soft limit on file descriptors to the hard limit, as NCCL does.
void RaiseOpenFileLimit();

}  // namespace weft::driver
