#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/driver/child.h"
#include "cli/driver/line.h"
#include "core/pinned.h"

namespace weft::doctor {

// A child process for whatever calls libfabric or CUDA, which may hang or crash. What it prints is
// passed on to stderr when it ends, except Weft's alerts, which belong in the report.
class Worker : Pinned {
 public:
  static absl::StatusOr<std::unique_ptr<Worker>> Start(absl::FunctionRef<void(driver::Line&)> body);
  Worker(driver::Child child, driver::Line line, FileDescriptor output)
      : child_(std::make_unique<driver::Child>(std::move(child))),
        line_(std::make_unique<driver::Line>(std::move(line))),
        output_(std::move(output)) {}
  // Hangs up, and gives it a moment to end by itself.
  ~Worker();

  // If that fails, so does the next Hear.
  void Tell(std::string_view text) { line_->WriteText(text).IgnoreError(); }
  // Fails with DeadlineExceeded if it hangs, and otherwise with how it died.
  absl::StatusOr<std::string> Hear(Duration limit);
  void Kill();

  std::vector<std::string> Alerts() const { return Printed(true); }

 private:
  std::vector<std::string> Printed(bool alerts) const;

  // Null once it has ended.
  std::unique_ptr<driver::Child> child_;
  std::unique_ptr<driver::Line> line_;
  FileDescriptor output_;
};

}  // namespace weft::doctor
