#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/driver/bootstrap_socket.h"
#include "cli/driver/child_process.h"
#include "core/non_movable.h"

namespace weft::doctor {

// A child process for calls to libfabric or CUDA, which may hang or crash. Its output is copied to
// stderr when it ends, except for Weft's warnings, which go into the report.
class Subprocess : NonMovable {
 public:
  static absl::StatusOr<std::unique_ptr<Subprocess>> Start(
      absl::FunctionRef<void(driver::BootstrapSocket&)> body);
  Subprocess(driver::ChildProcess child, driver::BootstrapSocket socket, FileDescriptor output)
      : child_(std::move(child)),
        socket_(std::make_unique<driver::BootstrapSocket>(std::move(socket))),
        output_(std::move(output)) {}
  // Closes the socket, and gives the child a few seconds to exit before killing it.
  ~Subprocess();

  // A failure to send is reported by the next Receive.
  void Send(std::string_view text) { socket_->WriteText(text).IgnoreError(); }
  // Fails with DeadlineExceeded if the child hangs, or with the cause of its death.
  absl::StatusOr<std::string> Receive(Duration timeout);
  void Kill();

  std::vector<std::string> Warnings() const { return OutputLines(true); }

 private:
  std::vector<std::string> OutputLines(bool warnings) const;

  driver::ChildProcess child_;
  std::unique_ptr<driver::BootstrapSocket> socket_;
  FileDescriptor output_;
};

}  // namespace weft::doctor
