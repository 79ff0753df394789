#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/driver/child.h"
#include "cli/driver/line.h"
#include "core/pinned.h"

namespace weft::doctor {

// A child process for calls to libfabric or CUDA, which may hang or crash. Its output is copied to
// stderr when it ends, except for Weft's warnings, which go into the report.
class Worker : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Worker>> Start(absl::FunctionRef<void(driver::Line&)> body);
  Worker(driver::Child child, driver::Line line, FileDescriptor output)
      : child_(std::make_unique<driver::Child>(std::move(child))),
        line_(std::make_unique<driver::Line>(std::move(line))),
        output_(std::move(output)) {}
  // Closes the socket, and gives the child a few seconds to exit before killing it.
  ~Worker();

  // A failure to send is reported by the next Receive.
  void Tell(std::string_view text) { line_->WriteText(text).IgnoreError(); }
  // Fails with DeadlineExceeded if the child hangs, or with the cause of its death.
  absl::StatusOr<std::string> Hear(Duration limit);
  void Kill();

  std::vector<std::string> Alerts() const { return Printed(true); }

 private:
  std::vector<std::string> Printed(bool alerts) const;

  // Null once the child has exited.
  std::unique_ptr<driver::Child> child_;
  std::unique_ptr<driver::Line> line_;
  FileDescriptor output_;
};

}  // namespace weft::doctor
