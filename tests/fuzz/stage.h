#pragma once

#include <memory>

#include "fabric/discovery.h"
#include "protocols/station.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/virtual_clock.h"

namespace weft::fuzz {

// What one run takes place on: the simulated provider, virtual time, and a protocol and settings
// that the input chooses. No keeper runs, so a station moves only when it is called. The destructor
// checks that the run has left nothing open and broken none of the provider's rules.
class Stage : Pinned {
 public:
  explicit Stage(Input& input);
  ~Stage();

  link::Dialect dialect() const { return spec_.dialect; }
  bool rdma() const { return dialect().protocol == link::ProtocolId::kRdma; }
  // How many the station under test has.
  size_t rails() const { return rails_; }
  std::string_view provider() const { return inventory_.nics.front().profile.provider; }

  std::unique_ptr<Station> OpenStation(size_t rails);
  std::unique_ptr<fabric::Rail> OpenRail();
  void Sleep(Duration duration) { clock_.Sleep(duration); }

 private:
  const fabric::Inventory& inventory_;
  const ProtocolSpec spec_;
  const size_t rails_;
  VirtualClock clock_;
  Log log_;
  Keeper keeper_;
};

}  // namespace weft::fuzz
