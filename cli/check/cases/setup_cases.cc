// What NCCL requires of loading, device discovery, connecting and closing.

#include <cstring>
#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "cli/check/cases/groups.h"
#include "cli/check/cases/traffic.h"

namespace weft::check {
namespace {

// NCCL_NET_DEVICE_UNPACK, the only type besides HOST that NCCL accepts for device 0.
constexpr auto kUnpackDeviceType = static_cast<nccl::DeviceType>(1);

void Loads(CaseSide& side) {
  const auto plugin = RequireOk(Plugin::Load(side.target().path, side.target().version));
  side.facts().version = plugin->version();
  Require(plugin->name() != nullptr, "the table has no name");
  side.facts().name = ShortString<64>::From(plugin->name());
  if (const auto missing = plugin->MissingFunctions(); !missing.empty()) {
    Fail(absl::StrCat("the table has no ", absl::StrJoin(missing, ", ")));
  }
  // Exits without dlclose, which abi.reload tests.
  side.Exit();
}

int CountDevices(Rank& rank) {
  int count = 0;
  RequireOk("devices", rank.plugin().Devices(&count));
  Require(count > 0, "it has no device");
  return count;
}

void Initialises(CaseSide& side) {
  Rank& rank = side.rank();
  side.facts().devices = CountDevices(rank);
  if (rank.device() >= side.facts().devices) return;
  side.facts().delivers_to_host = rank.Properties().netDeviceType != kUnpackDeviceType;
  RequireOk("finalize", rank.plugin().Finalize());
  side.Exit();
}

template <typename T>
bool IsPoison(const T& member) {
  T poison;
  std::memset(static_cast<void*>(&poison), Plugin::kPoison, sizeof(T));
  return member == poison;
}

// Returns the device's name.
std::string CheckProperties(Plugin& plugin, int device) {
  Properties found{};
  bool overran = false;
  RequireOk("getProperties", plugin.GetPropertiesPoisoned(device, &found, &overran));
  const auto require = [device](bool ok, const char* message) {
    if (!ok) Fail(absl::StrCat("device ", device, ": ", message));
  };
  require(!overran, "getProperties wrote beyond this version's struct");
  require(!IsPoison(found.name) && found.name != nullptr, "name is not set");
  require(!IsPoison(found.pciPath), "pciPath is not set");
  require(!IsPoison(found.guid), "guid is not set");
  require(!IsPoison(found.ptrSupport) && (found.ptrSupport & nccl::kPtrHost) != 0,
          "ptrSupport lacks NCCL_PTR_HOST");
  require(!IsPoison(found.speed), "speed is not set");
  require(!IsPoison(found.port), "port is not set");
  require(found.latency >= 0, "latency is not set, or negative");
  require(found.maxRecvs >= 1, "maxRecvs is below 1");
  require(
      found.netDeviceType == nccl::DeviceType::kHost || found.netDeviceType == kUnpackDeviceType,
      "netDeviceType is neither HOST nor UNPACK");
  if (plugin.version() >= 9) {
    require(found.vProps.ndevs >= 0 && found.vProps.ndevs <= (plugin.version() >= 12 ? 8 : 4),
            "vProps.ndevs is out of range");
    require(found.maxP2pBytes >= 1 && found.maxP2pBytes <= size_t{1} << 40,
            "maxP2pBytes is not between 1 and 2^40");
  }
  require(!IsPoison(found.railId) && !IsPoison(found.planeId), "railId or planeId is not set");
  return found.name;
}

// Names must be unique: NCCL treats devices with the same name as one NIC.
void CheckAllDevices(Rank& rank) {
  std::set<std::string> names;
  for (int device = 0, count = CountDevices(rank); device < count; ++device) {
    const std::string name = CheckProperties(rank.plugin(), device);
    if (!names.insert(name).second) Fail(absl::StrCat("two devices are named ", name));
  }
}

void FusesDevices(CaseSide& side) {
  Rank& rank = side.rank();
  SkipUnlessVersion(9, rank);
  const int count = CountDevices(rank);
  if (count == 1) Skip("it has one device");
  int fused = -1;
  const std::array members = {rank.device(), (rank.device() + 1) % count};
  if (rank.plugin().Fuse(members, &fused) != Result::kSuccess) Skip("it declines to fuse");
  if (fused < count || fused >= CountDevices(rank)) {
    Fail(absl::StrCat("makeVDevice returned ", fused, ", which is not the number of a new device"));
  }
  CheckProperties(rank.plugin(), fused);
  rank.UseDevices({fused});
  Connection(rank, rank, 4 * kMiB).ExpectTransfer(4 * kMiB);
}

void Connects(CaseSide& side) { RunTransfer(side, {.size = 64}); }

void StaysWithinHandle(CaseSide& side) {
  constexpr std::byte kPoison{Plugin::kPoison};
  Rank& rank = side.rank();
  alignas(8) std::array<std::byte, 1 + 4 * nccl::kHandleSize> memory{};
  memory.fill(kPoison);
  const auto handle = std::span(memory).subspan<1, nccl::kHandleSize>();
  const auto expect_bounded = [&](const char* call) {
    const auto after = std::span(memory).subspan(1 + handle.size());
    if (memory[0] == kPoison && std::ranges::count(after, kPoison) == std::ssize(after)) return;
    Fail(absl::StrCat(call, " wrote outside the handle's 128 bytes"));
  };
  std::unique_ptr<TestComm> test_comm;
  const TrafficPlan plan{.size = 64};
  if (side.is_sender()) {
    std::ranges::copy(RequireOk(side.bootstrap().Read<Handle>()), handle.begin());
    void* comm = nullptr;
    Await("connect to return a comm", [&] {
      RequireOk("connect", rank.plugin().Connect(rank.device(), handle.data(), &comm));
      return comm != nullptr;
    });
    expect_bounded("connect");
    test_comm = rank.WrapComm(comm, true, plan.buffer_size());
  } else {
    ListenResult listening{};
    RequireOk("listen", rank.plugin().Listen(rank.device(), handle.data(), &listening.listener));
    expect_bounded("listen");
    std::ranges::copy(handle, listening.handle.begin());
    // NCCL keeps only its copy.
    memory.fill(kPoison);
    RequireOk(side.bootstrap().Write(listening.handle));
    test_comm = rank.Accept(listening, plan.buffer_size());
  }
  CheckedStream(*test_comm, plan).Finish();
  side.Barrier();
}

// One side calls connect or accept a few times before the other side makes its first call.
template <bool kSenderFirst>
void ReturnsWithoutThePeer(CaseSide& side) {
  Rank& rank = side.rank();
  ListenResult listening{};
  if (side.is_sender()) {
    listening.handle = RequireOk(side.bootstrap().Read<Handle>());
  } else {
    listening = rank.Listen();
    RequireOk(side.bootstrap().Write(listening.handle));
  }
  void* comm = nullptr;
  const auto attempt = [&] {
    if (comm != nullptr) return true;
    if (side.is_sender()) {
      RequireOk("connect", rank.plugin().Connect(rank.device(), &listening.handle, &comm));
    } else {
      RequireOk("accept", rank.plugin().Accept(listening.listener, &comm));
    }
    return comm != nullptr;
  };
  for (int i = 0; i < 10 && side.is_sender() == kSenderFirst; ++i) attempt();
  side.Barrier();
  Await(side.is_sender() ? "connect to return a comm" : "accept to return a comm", attempt);
  if (!side.is_sender()) RequireOk("closeListen", rank.plugin().CloseListen(listening.listener));
  const TrafficPlan plan{.size = 64};
  const auto test_comm = rank.WrapComm(comm, side.is_sender(), plan.buffer_size());
  CheckedStream(*test_comm, plan).Finish();
  side.Barrier();
}

void ConnectsToItself(CaseSide& side) {
  const TrafficPlan plan = BoundarySizePlan();
  const Connection connection(side.rank(), side.rank(), plan.buffer_size());
  std::vector<CheckedStream> streams = {CheckedStream(*connection.sender, plan),
                                        CheckedStream(*connection.receiver, plan)};
  FinishAll(streams);
}

// All connects and accepts are pending at once, and are polled round-robin as NCCL does.
template <size_t kComms, bool kEachWay>
void OpensManyComms(CaseSide& side) {
  Rank& rank = side.rank();
  const size_t sending = kEachWay || side.is_sender() ? kComms : 0;
  std::vector<ListenResult> listening(kEachWay || !side.is_sender() ? kComms : 0);
  std::vector<Handle> handles;
  handles.reserve(listening.size());
  for (ListenResult& one : listening) handles.push_back((one = rank.Listen()).handle);
  RequireOk(side.bootstrap().WriteAll(handles));
  handles = RequireOk(side.bootstrap().ReadAll<Handle>(sending));

  std::vector<void*> comms(sending + listening.size());
  Await("connect and accept to return comms", [&] {
    for (size_t i = 0; i < comms.size(); ++i) {
      if (comms[i] != nullptr) continue;
      if (i < sending) {
        RequireOk("connect", rank.plugin().Connect(rank.device(), &handles[i], &comms[i]));
        continue;
      }
      void* listener = listening[i - sending].listener;
      RequireOk("accept", rank.plugin().Accept(listener, &comms[i]));
      if (comms[i] != nullptr) RequireOk("closeListen", rank.plugin().CloseListen(listener));
    }
    return std::ranges::count(comms, nullptr) == 0;
  });
  std::vector<std::unique_ptr<TestComm>> ends;
  std::vector<CheckedStream> streams;
  for (size_t i = 0; i < comms.size(); ++i) {
    const TrafficPlan plan{.size = 8, .seed = i % kComms};
    ends.push_back(rank.WrapComm(comms[i], i < sending, plan.buffer_size()));
    streams.emplace_back(*ends.back(), plan);
  }
  FinishAll(streams);
  side.Barrier();
}

void ClosesUnusedListeners(CaseSide& side) {
  Rank& rank = side.rank();
  const ListenResult unused = rank.Listen();
  RequireOk("closeListen", rank.plugin().CloseListen(rank.Listen().listener));
  RunTransfer(side, {.size = 64});
  RequireOk("closeListen", rank.plugin().CloseListen(unused.listener));
}

// One side closes its comms with unmatched requests in flight, while the other makes no calls.
void AbortsWithRequestsInFlight(CaseSide& side) {
  const auto in = side.Connect(side.rank(), side.is_sender(), kMiB);
  const auto out = side.Connect(side.rank(), !side.is_sender(), kMiB);
  side.Barrier();
  if (!side.is_sender()) {
    void* ignored = nullptr;
    for (TestComm* test_comm : {in.get(), out.get()}) {
      for (int i = 0; i < 4; ++i)
        RequireOk(test_comm->post_call_name(), test_comm->TryPost(0, kMiB, &ignored));
    }
    in->Close();
    out->Close();
  }
  side.Barrier();
}

void OutlivesAnotherCommunicator(CaseSide& side) {
  SkipUnlessVersion(11, side.rank());
  TrafficPlan plan{.size = 100};
  const auto long_lived = side.Connect(plan.buffer_size());
  for (; plan.seed < 3; ++plan.seed) {
    {
      const auto transient = side.NewRank();
      // Round 0 connects two transient ranks. Later rounds pair a transient with a long-lived rank.
      const bool use_long_lived = plan.seed != 0 && side.is_sender() == (plan.seed == 1);
      const auto test_comm = side.Connect(use_long_lived ? side.rank() : *transient,
                                          side.is_sender(), plan.buffer_size());
      CheckedStream(*test_comm, plan).Finish();
      side.Barrier();
    }
    CheckedStream(*long_lived, plan).Finish();
  }
  side.Barrier();
}

void Reloads(CaseSide& side) {
  for (uint64_t round = 0; round < 3; ++round) {
    const auto rank = side.NewRank();
    Connection(*rank, *rank, kKiB).ExpectTransfer(100, round);
  }
}

// Mimics one rank's NCCL proxy service thread. It connects, registers and closes on the device and
// comm that the proxy progress thread is using, while other ranks init and finalize.
void RunServiceThread(CaseSide& side, driver::BootstrapSocket& bootstrap, bool sending) {
  const TrafficPlan plan{.count = 1500,
                         .size = 100 * kKiB,
                         .size_of = [](size_t i) { return i % 50 == 0 ? 100 * kKiB : i % 500; },
                         .max_size_recv_every = 1};
  const auto rank = side.NewRank();
  const auto open_comm = [&](size_t size) {
    return sending ? rank->ConnectOver(bootstrap, size) : rank->AcceptOver(bootstrap, size);
  };
  const auto busy = open_comm(plan.buffer_size());
  std::jthread progress([&] { CheckedStream(*busy, plan).Finish(); });
  for (uint64_t round = 0; round < 20; ++round) {
    CheckedStream(*open_comm(kKiB), {.size = 100, .seed = round}).Finish();
    void* memory = nullptr;
    RequireOk("regMr", busy->buffer().Register(rank->plugin(), busy->comm(), 0, kKiB, &memory));
    RequireOk("deregMr", rank->plugin().Deregister(busy->comm(), memory));
    if (round % 10 != 0 || !sending) continue;
    const auto transient = side.NewRank();
    void* listener = transient->Listen().listener;
    // Before v11 there is no finalize to reclaim the listener.
    if (transient->plugin().version() < 11) transient->plugin().CloseListen(listener);
  }
  progress.join();
  RequireOk(bootstrap.Barrier());
}

// Two communicators of two ranks, all in one process.
void SetsUpDuringTraffic(CaseSide& side) {
  constexpr Duration kTimeout = std::chrono::hours(1);
  std::array socket_pairs = {RequireOk(driver::BootstrapSocket::CreatePair(kTimeout)),
                             RequireOk(driver::BootstrapSocket::CreatePair(kTimeout))};
  std::vector<std::jthread> ranks;
  for (auto& ends : socket_pairs) {
    ranks.emplace_back(RunServiceThread, std::ref(side), std::ref(ends.first), true);
    ranks.emplace_back(RunServiceThread, std::ref(side), std::ref(ends.second), false);
  }
}

}  // namespace

std::vector<Case> SetupCases() {
  using enum Sides;
  using enum Isolation;
  return {
      {kLoadCase, "It exports a table with a name and every call that NCCL makes", Loads, kOne,
       kProcesses},
      {kInitCase, "init and finalize succeed, and there is a device", Initialises, kOne,
       kProcesses},
      {kConnectCase, "Two processes connect, exchange a message and close", Connects, kTwo},
      {"abi.properties", "Each device has its own name, and sets what NCCL reads",
       [](CaseSide& side) { CheckAllDevices(side.rank()); }, kOne},
      {"abi.fused-devices", "A device from makeVDevice is a new one, and carries data",
       FusesDevices, kOne, kProcesses},
      {"abi.handle", "A handle fits 128 bytes, which may be dirty and unaligned", StaysWithinHandle,
       kTwo},
      {"abi.connect-returns", "connect returns though nobody accepts", ReturnsWithoutThePeer<true>,
       kTwo},
      {"abi.accept-returns", "accept returns though nobody connects", ReturnsWithoutThePeer<false>,
       kTwo},
      {"abi.self", "One thread can connect a rank to itself", ConnectsToItself, kOne},
      {"abi.many-comms", "64 connections each way can be pending at once", OpensManyComms<64, true>,
       kTwo},
      {"abi.unused-listener", "A listener that never accepted can be closed", ClosesUnusedListeners,
       kTwo},
      {"abi.abort", "deregMr and close succeed with requests in flight, without the peer",
       AbortsWithRequestsInFlight, kTwo},
      {"abi.communicators", "One communicator's finalize leaves the others running",
       OutlivesAnotherCommunicator, kTwo},
      {kReloadCase, "It works again after finalize and dlclose", Reloads, kOne, kProcesses},
      {"abi.threads", "Threads may connect, register and close during traffic", SetsUpDuringTraffic,
       kOne},
      {"promise.thousands-of-comms", "4096 connections can be pending at once",
       OpensManyComms<4096, false>, kTwo},
  };
}

}  // namespace weft::check
