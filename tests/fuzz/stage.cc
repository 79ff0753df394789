#include "tests/fuzz/stage.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/check.h"
#include "protocols/rdma/rdma.h"
#include "protocols/sendrecv/sendrecv.h"
#include "tests/sim/control.h"

namespace weft::fuzz {
namespace {

// What the provider says when a station believes a bogus advert or address, which it cannot check.
constexpr auto kPeersViolations = std::to_array<std::string_view>({
    "an address is inserted twice",
    "a write of",
});

template <typename T>
T Must(absl::StatusOr<T> result) {
  Check(result.ok(), result.status().message());
  return *std::move(result);
}

// Limits so low that a short input reaches them.
Settings SmallSettings() {
  Log log;
  Settings settings = Must(ReadSettings(ReadProcessEnvironment(), log));
  settings.eager_max_size = settings.unexpected_max_size = settings.min_stripe_size = kEagerLimit;
  settings.unexpected_max_count = 4;
  settings.cq_size = 1024;
  settings.checksum = true;
  // No keeper answers for a station while time passes.
  settings.peer_timeout = {};
  return settings;
}

// What all runs share.
struct Host {
  fabric::Inventory Discover(ProtocolChoice protocol) const {
    Settings choice = settings;
    choice.protocol = protocol;
    return Must(fabric::Discover(library, choice));
  }

  Settings settings = SmallSettings();
  fabric::Library library = Must(fabric::Library::Open(settings.libfabric));
  std::array<fabric::Inventory, 2> inventories = {Discover(ProtocolChoice::kRdma),
                                                  Discover(ProtocolChoice::kSendrecv)};
};

const Host& TheHost() {
  static const Host kHost;
  return kHost;
}

ProtocolSpec SpecFor(const fabric::Inventory& inventory) {
  if (inventory.protocol == ProtocolChoice::kSendrecv) return sendrecv::Spec();
  return rdma::Spec(inventory.nics.front().profile, TheHost().settings);
}

}  // namespace

Stage::Stage(Input& input)
    : inventory_(input.Pick(TheHost().inventories)),
      spec_(SpecFor(inventory_)),
      rails_(std::min<size_t>(1 + input.Below(2), spec_.most_rails)),
      keeper_([] { return Keeper::Finding::kNothingToKeep; }) {
  log_.SetSink([](Severity, const std::string&, Log::Where) {});
  const uint8_t seed = input.Byte();
  sim::Simulator().Reset(seed, seed % 2 == 0 ? sim::kNoFaults : sim::Faults());
}

Stage::~Stage() {
  for (const std::string& violation : sim::Simulator().TakeViolations()) {
    const auto says = [&](std::string_view text) { return violation.starts_with(text); };
    Check(std::ranges::any_of(kPeersViolations, says), violation);
  }
  Check(sim::Simulator().OpenObjects() == 0, "every libfabric object has been closed");
}

std::unique_ptr<Station> Stage::OpenStation(size_t rails) {
  Device device;
  for (size_t i = 0; i < rails; ++i) device.nics.push_back(&inventory_.nics.at(i));
  return Must(Station::Open({TheHost().library, device, TheHost().settings, log_, keeper_, spec_}));
}

std::unique_ptr<fabric::Rail> Stage::OpenRail() {
  return Must(fabric::Rail::Open(TheHost().library, inventory_.nics.front(),
                                 fabric::Rail::Endpoints::kOne, TheHost().settings, log_));
}

}  // namespace weft::fuzz
