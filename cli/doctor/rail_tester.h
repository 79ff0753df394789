#pragma once

#include "cli/doctor/report.h"
#include "cli/doctor/subprocess.h"

namespace weft::doctor {

// Tests one rail at a time, in lockstep with the RailTester on the other host. The tests run in a
// subprocess, which is replaced after every failure.
class RailTester {
 public:
  RailTester(driver::BootstrapSocket& peer, bool goes_first, const TestParams& params)
      : peer_(peer), goes_first_(goes_first), params_(params) {}

  // Returns an error only if contact with the other host's doctor is lost.
  absl::StatusOr<RailReport> Test(const SelectedNic& nic, const SelectedNic& peer_nic);

 private:
  struct OpenResult {
    static auto Fields(auto& self) { return std::tie(self.handle, self.failure); }

    // Empty after a failure.
    std::string handle;
    RailResult failure;
  };

  void SubprocessMain(driver::BootstrapSocket& parent) const;
  OpenResult Open(const std::string& nic);
  RailResult Run(const std::string& handle);
  template <typename T>
  absl::StatusOr<T> Exchange(const T& ours);

  driver::BootstrapSocket& peer_;
  const bool goes_first_;
  const TestParams params_;
  std::unique_ptr<Subprocess> subprocess_;
};

}  // namespace weft::doctor
