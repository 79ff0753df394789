#include "tests/fuzz/stage.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/check.h"
#include "protocols/rdma/rdma.h"
#include "protocols/sendrecv/sendrecv.h"
#include "tests/cuda/control.h"
#include "tests/sim/control.h"

namespace weft::fuzz {
namespace {

// What the simulator reports when a worker acts on a bogus CTS or address, which it cannot check.
constexpr auto kPeersViolations = std::to_array<std::string_view>({
    "an address is inserted twice",
    "a write of",
    "a read of",
});

constexpr int kMostMillisecondsToClose = 20000;

template <typename T>
T Must(absl::StatusOr<T> result) {
  Check(result.ok(), result.status().message());
  return *std::move(result);
}

// Limits so low that a short input reaches them.
Settings SmallSettings(bool checksum) {
  Log log;
  Settings settings = Must(ReadSettings(ReadProcessEnvironment(), log));
  settings.eager_max_size = settings.unexpected_max_size = settings.min_stripe_size = kEagerLimit;
  settings.unexpected_max_count = 4;
  settings.cq_size = 1024;
  settings.checksum = checksum;
  // No progress thread answers probes while time passes, so peers must not time out.
  settings.peer_timeout = {};
  return settings;
}

std::unique_ptr<fabric::Cuda> OpenStandInDriver() {
  cuda::Driver();
  return Must(fabric::Cuda::Open());
}

ProtocolSpec SpecFor(const fabric::Inventory& inventory, const Settings& settings) {
  if (inventory.protocol == ProtocolChoice::kSendrecv) return sendrecv::Spec();
  return rdma::Spec(inventory.nics.front().profile, settings);
}

}  // namespace

// State that is shared by all runs with a GPU, or by all runs without.
struct Host {
  static const Host& Get(bool has_gpu) {
    static const std::array<Host, 2> kHosts = {Host{nullptr}, Host{OpenStandInDriver()}};
    return kHosts[has_gpu ? 1 : 0];
  }

  fabric::Inventory Discover(ProtocolChoice protocol) const {
    Settings choice = settings;
    choice.protocol = protocol;
    fabric::Inventory plain = Must(fabric::Discover(library, choice));
    if (cuda == nullptr) return plain;
    fabric::Inventory for_gpus = Must(fabric::DiscoverForGpus(library, choice, plain));
    for (fabric::Nic& nic : for_gpus.nics) nic.abilities.gpu_pointers = true;
    return for_gpus;
  }

  std::unique_ptr<fabric::Cuda> cuda;
  Settings settings = SmallSettings(cuda == nullptr);
  fabric::Library library = Must(fabric::Library::Open(settings.libfabric));
  std::array<fabric::Inventory, 2> inventories = {Discover(ProtocolChoice::kRdma),
                                                  Discover(ProtocolChoice::kSendrecv)};
};

Stage::Choice Stage::Choice::From(Input& input) {
  const size_t protocol = input.Below(2);
  const size_t hardware = input.Below(8);
  return {protocol, 1 + hardware % 2, hardware / 2 == 1};
}

Stage::Stage(Input& input)
    : choice_(Choice::From(input)),
      host_(Host::Get(choice_.has_gpu)),
      inventory_(host_.inventories[choice_.protocol]),
      spec_(SpecFor(inventory_, host_.settings)),
      keeper_([] { return Keeper::Finding::kNothingToKeep; }) {
  log_.SetSink([](Severity, const std::string&, Log::Where) {});
  cuda::Driver().Reset({});
  const uint8_t seed = input.Byte();
  sim::Simulator().Reset(seed, seed % 2 == 0 ? sim::kNoFaults : sim::Faults());
}

Stage::~Stage() {
  // Endpoints close on their own threads in real time. poll() waits in real time; sleep does not.
  for (int i = 0; i < kMostMillisecondsToClose && sim::Simulator().OpenObjects() != 0; ++i) {
    poll(nullptr, 0, 1);
  }
  for (const std::string& violation : sim::Simulator().TakeViolations()) {
    const auto says = [&](std::string_view text) { return violation.starts_with(text); };
    Check(std::ranges::any_of(kPeersViolations, says), violation);
  }
  Check(sim::Simulator().OpenObjects() == 0, "every libfabric object has been closed");
}

std::unique_ptr<Station> Stage::OpenStation(size_t rails) {
  Device device;
  for (size_t i = 0; i < rails; ++i) device.nics.push_back(&inventory_.nics.at(i));
  return Must(Station::Open({.library = host_.library,
                             .device = device,
                             .settings = host_.settings,
                             .log = log_,
                             .keeper = keeper_,
                             .protocol = spec_,
                             .cuda = host_.cuda.get()}));
}

std::unique_ptr<fabric::Rail> Stage::OpenRail() {
  return Must(fabric::Rail::Open(host_.library, inventory_.nics.front(),
                                 fabric::Rail::Endpoints::kOne, host_.settings, log_));
}

}  // namespace weft::fuzz
