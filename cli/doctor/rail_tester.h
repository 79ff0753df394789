#pragma once

#include "cli/doctor/report.h"
#include "cli/doctor/worker.h"

namespace weft::doctor {

// Tests one rail at a time, in lockstep with the RailTester on the other host. The tests run in a
// subprocess, which is replaced after every failure.
class RailTester {
 public:
  RailTester(driver::Line& peer, bool goes_first, const Terms& terms)
      : peer_(peer), goes_first_(goes_first), terms_(terms) {}

  // Returns an error only if contact with the other host's doctor is lost.
  absl::StatusOr<RailReport> Test(const KeptNic& nic, const KeptNic& peer_nic);

 private:
  struct Opening {
    static auto Fields(auto& self) { return std::tie(self.handle, self.failure); }

    // Empty after a failure.
    std::string handle;
    Reading failure;
  };

  void Work(driver::Line& parent) const;
  Opening Open(const std::string& nic);
  Reading Run(const std::string& handle);
  template <typename T>
  absl::StatusOr<T> Swap(const T& ours);

  driver::Line& peer_;
  const bool goes_first_;
  const Terms terms_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace weft::doctor
