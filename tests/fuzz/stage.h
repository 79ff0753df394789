#pragma once

#include <algorithm>
#include <memory>

#include "fabric/discovery.h"
#include "protocols/station.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/virtual_clock.h"

namespace weft::fuzz {

struct Host;

// The environment of one run: the simulated provider, virtual time, and a protocol, settings and
// kind of host that the input chooses. No progress thread runs, so a worker makes progress only
// when it is called. The destructor checks that the run has left nothing open and broken none of
// the provider's rules.
class Stage : Pinned {
 public:
  explicit Stage(Input& input);
  ~Stage();

  link::Dialect dialect() const { return spec_.dialect; }
  bool rdma() const { return dialect().protocol == link::ProtocolId::kRdma; }
  // Checksums are off with a GPU.
  bool has_gpu() const { return choice_.has_gpu; }
  // The number of rails of the worker under test.
  size_t rails() const { return std::min(choice_.rails, spec_.most_rails); }
  std::string_view provider() const { return inventory_.nics.front().profile.provider; }

  std::unique_ptr<Station> OpenStation(size_t rails);
  std::unique_ptr<fabric::Rail> OpenRail();
  void Sleep(Duration duration) { clock_.Sleep(duration); }

 private:
  struct Choice {
    static Choice From(Input& input);

    size_t protocol;
    size_t rails;
    bool has_gpu;
  };

  const Choice choice_;
  const Host& host_;
  const fabric::Inventory& inventory_;
  const ProtocolSpec spec_;
  VirtualClock clock_;
  Log log_;
  Keeper keeper_;
};

}  // namespace weft::fuzz
