#pragma once

#include <algorithm>
#include <memory>

#include "fabric/ofi/discovery.h"
#include "tests/fuzz/fuzz_worker.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/virtual_clock.h"

namespace weft::fuzz {

struct HostSetup;

// The environment of one run: the simulated provider, virtual time, and a protocol, settings and
// kind of host that the input chooses. No progress thread runs, so a worker makes progress only
// when it is called. The destructor checks that the run has left nothing open and broken none of
// the provider's rules.
class FuzzEnv : NonMovable {
 public:
  explicit FuzzEnv(Input& input);
  ~FuzzEnv();

  control::ProtocolParams protocol_params() const { return spec_.params; }
  bool is_rdma() const { return protocol_params().protocol == control::ProtocolId::kRdma; }
  // Checksums are off with a GPU.
  bool has_gpu() const { return config_.has_gpu; }
  // The number of rails of the worker under test.
  size_t rails() const { return std::min(config_.rails, spec_.max_rails); }
  std::string_view provider() const { return nic_list_.nics.front().profile.provider; }

  FuzzWorker OpenWorker(size_t rails);
  std::unique_ptr<fabric::Rail> OpenRail();
  void Sleep(Duration duration) { clock_.Sleep(duration); }

 private:
  struct Config {
    static Config From(Input& input);

    size_t protocol;
    size_t rails;
    bool has_gpu;
  };

  const Config config_;
  const HostSetup& host_;
  const fabric::NicList& nic_list_;
  const ProtocolSpec spec_;
  VirtualClock clock_;
  Log log_;
};

}  // namespace weft::fuzz
