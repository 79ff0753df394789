// What NCCL requires of loading, device discovery, connecting and closing.

#include <cstring>
#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "cli/check/cases/flow.h"
#include "cli/check/cases/groups.h"

namespace weft::check {
namespace {

// NCCL_NET_DEVICE_UNPACK, the only type besides HOST that NCCL accepts for device 0.
constexpr auto kUnpacking = static_cast<nccl::DeviceType>(1);

void Loads(Side& side) {
  const auto plugin = Succeed(Plugin::Load(side.subject().path, side.subject().version));
  side.facts().version = plugin->version();
  Require(plugin->name() != nullptr, "the table has no name");
  side.facts().name = ShortString<64>::From(plugin->name());
  if (const auto missing = plugin->MissingCalls(); !missing.empty()) {
    Fail(absl::StrCat("the table has no ", absl::StrJoin(missing, ", ")));
  }
  // Exits without dlclose, which abi.reload tests.
  side.Exit();
}

int CountDevices(Rank& rank) {
  int count = 0;
  Succeed("devices", rank.plugin().Devices(&count));
  Require(count > 0, "it has no device");
  return count;
}

void Initialises(Side& side) {
  Rank& rank = side.rank();
  side.facts().devices = CountDevices(rank);
  if (rank.device() >= side.facts().devices) return;
  side.facts().delivers_to_host = rank.Properties().device_type != kUnpacking;
  Succeed("finalize", rank.plugin().Finalize());
  side.Exit();
}

template <typename T>
bool IsDirt(const T& member) {
  T dirt;
  std::memset(static_cast<void*>(&dirt), Plugin::kDirt, sizeof(T));
  return member == dirt;
}

// Returns the device's name.
std::string ExamineProperties(Plugin& plugin, int device) {
  Properties found{};
  bool overran = false;
  Succeed("getProperties", plugin.GetPropertiesOverDirt(device, &found, &overran));
  const auto need = [device](bool holds, const char* otherwise) {
    if (!holds) Fail(absl::StrCat("device ", device, ": ", otherwise));
  };
  need(!overran, "getProperties wrote beyond this version's struct");
  need(!IsDirt(found.name) && found.name != nullptr, "name is not set");
  need(!IsDirt(found.pci_path), "pciPath is not set");
  need(!IsDirt(found.guid), "guid is not set");
  need(!IsDirt(found.memory_kinds) && (found.memory_kinds & nccl::kHostMemory) != 0,
       "ptrSupport lacks NCCL_PTR_HOST");
  need(!IsDirt(found.megabits_per_second), "speed is not set");
  need(!IsDirt(found.port), "port is not set");
  need(found.latency_microseconds >= 0, "latency is not set, or negative");
  need(found.max_receives >= 1, "maxRecvs is below 1");
  need(found.device_type == nccl::DeviceType::kHost || found.device_type == kUnpacking,
       "netDeviceType is neither HOST nor UNPACK");
  if (plugin.version() >= 9) {
    need(found.fused.count >= 0 && found.fused.count <= (plugin.version() >= 12 ? 8 : 4),
         "vProps.ndevs is out of range");
    need(found.max_p2p_bytes >= 1 && found.max_p2p_bytes <= size_t{1} << 40,
         "maxP2pBytes is not between 1 and 2^40");
  }
  need(!IsDirt(found.rail) && !IsDirt(found.plane), "railId or planeId is not set");
  return found.name;
}

// Names must be unique: NCCL treats devices with the same name as one NIC.
void ExamineAllDevices(Rank& rank) {
  std::set<std::string> names;
  for (int device = 0, count = CountDevices(rank); device < count; ++device) {
    const std::string name = ExamineProperties(rank.plugin(), device);
    if (!names.insert(name).second) Fail(absl::StrCat("two devices are named ", name));
  }
}

void FusesDevices(Side& side) {
  Rank& rank = side.rank();
  NeedVersion(9, rank);
  const int count = CountDevices(rank);
  if (count == 1) Skip("it has one device");
  int fused = -1;
  const std::array members = {rank.device(), (rank.device() + 1) % count};
  if (rank.plugin().Fuse(members, &fused) != Result::kSuccess) Skip("it declines to fuse");
  if (fused < count || fused >= CountDevices(rank)) {
    Fail(absl::StrCat("makeVDevice gave ", fused, ", which is not the number of a new device"));
  }
  ExamineProperties(rank.plugin(), fused);
  rank.UseDevices({fused});
  Connection(rank, rank, 4 * kMiB).Carry(4 * kMiB);
}

void Connects(Side& side) { Transfer(side, {.size = 64}); }

void KeepsToItsHandle(Side& side) {
  constexpr std::byte kDirt{Plugin::kDirt};
  Rank& rank = side.rank();
  alignas(8) std::array<std::byte, 1 + 4 * nccl::kHandleSize> memory{};
  memory.fill(kDirt);
  const auto handle = std::span(memory).subspan<1, nccl::kHandleSize>();
  const auto expect_bounded = [&](const char* call) {
    const auto after = std::span(memory).subspan(1 + handle.size());
    if (memory[0] == kDirt && std::ranges::count(after, kDirt) == std::ssize(after)) return;
    Fail(absl::StrCat(call, " wrote outside the handle's 128 bytes"));
  };
  std::unique_ptr<End> end;
  const Plan plan{.size = 64};
  if (side.sends()) {
    std::ranges::copy(Succeed(side.line().Read<Handle>()), handle.begin());
    void* comm = nullptr;
    Await("connect to give a comm", [&] {
      Succeed("connect", rank.plugin().Connect(rank.device(), handle.data(), &comm));
      return comm != nullptr;
    });
    expect_bounded("connect");
    end = rank.Adopt(comm, true, plan.buffer_size());
  } else {
    Listening listening{};
    Succeed("listen", rank.plugin().Listen(rank.device(), handle.data(), &listening.listener));
    expect_bounded("listen");
    std::ranges::copy(handle, listening.handle.begin());
    // NCCL keeps only its copy.
    memory.fill(kDirt);
    Succeed(side.line().Write(listening.handle));
    end = rank.Accept(listening, plan.buffer_size());
  }
  Flow(*end, plan).Finish();
  side.Meet();
}

// One side calls connect or accept a few times before the other side makes its first call.
template <bool kSenderFirst>
void ReturnsWithoutThePeer(Side& side) {
  Rank& rank = side.rank();
  Listening listening{};
  if (side.sends()) {
    listening.handle = Succeed(side.line().Read<Handle>());
  } else {
    listening = rank.Listen();
    Succeed(side.line().Write(listening.handle));
  }
  void* comm = nullptr;
  const auto attempt = [&] {
    if (comm != nullptr) return true;
    if (side.sends()) {
      Succeed("connect", rank.plugin().Connect(rank.device(), &listening.handle, &comm));
    } else {
      Succeed("accept", rank.plugin().Accept(listening.listener, &comm));
    }
    return comm != nullptr;
  };
  for (int i = 0; i < 10 && side.sends() == kSenderFirst; ++i) attempt();
  side.Meet();
  Await(side.sends() ? "connect to give a comm" : "accept to give a comm", attempt);
  if (!side.sends()) Succeed("closeListen", rank.plugin().CloseListen(listening.listener));
  const Plan plan{.size = 64};
  const auto end = rank.Adopt(comm, side.sends(), plan.buffer_size());
  Flow(*end, plan).Finish();
  side.Meet();
}

void ConnectsToItself(Side& side) {
  const Plan plan = EverySize();
  const Connection connection(side.rank(), side.rank(), plan.buffer_size());
  std::vector<Flow> flows = {Flow(*connection.sender, plan), Flow(*connection.receiver, plan)};
  FinishAll(flows);
}

// All connects and accepts are pending at once, and are polled round-robin as NCCL does.
template <size_t kComms, bool kEachWay>
void OpensManyComms(Side& side) {
  Rank& rank = side.rank();
  const size_t sending = kEachWay || side.sends() ? kComms : 0;
  std::vector<Listening> listening(kEachWay || !side.sends() ? kComms : 0);
  std::vector<Handle> handles;
  handles.reserve(listening.size());
  for (Listening& one : listening) handles.push_back((one = rank.Listen()).handle);
  Succeed(side.line().WriteAll(handles));
  handles = Succeed(side.line().ReadAll<Handle>(sending));

  std::vector<void*> comms(sending + listening.size());
  Await("connect and accept to give comms", [&] {
    for (size_t i = 0; i < comms.size(); ++i) {
      if (comms[i] != nullptr) continue;
      if (i < sending) {
        Succeed("connect", rank.plugin().Connect(rank.device(), &handles[i], &comms[i]));
        continue;
      }
      void* listener = listening[i - sending].listener;
      Succeed("accept", rank.plugin().Accept(listener, &comms[i]));
      if (comms[i] != nullptr) Succeed("closeListen", rank.plugin().CloseListen(listener));
    }
    return std::ranges::count(comms, nullptr) == 0;
  });
  std::vector<std::unique_ptr<End>> ends;
  std::vector<Flow> flows;
  for (size_t i = 0; i < comms.size(); ++i) {
    const Plan plan{.size = 8, .seed = i % kComms};
    ends.push_back(rank.Adopt(comms[i], i < sending, plan.buffer_size()));
    flows.emplace_back(*ends.back(), plan);
  }
  FinishAll(flows);
  side.Meet();
}

void ClosesUnusedListeners(Side& side) {
  Rank& rank = side.rank();
  const Listening unused = rank.Listen();
  Succeed("closeListen", rank.plugin().CloseListen(rank.Listen().listener));
  Transfer(side, {.size = 64});
  Succeed("closeListen", rank.plugin().CloseListen(unused.listener));
}

// One side closes its comms with unmatched requests in flight, while the other makes no calls.
void AbortsWithRequestsInFlight(Side& side) {
  const auto in = side.Join(side.rank(), side.sends(), kMiB);
  const auto out = side.Join(side.rank(), !side.sends(), kMiB);
  side.Meet();
  if (!side.sends()) {
    void* ignored = nullptr;
    for (End* end : {in.get(), out.get()}) {
      for (int i = 0; i < 4; ++i) Succeed(end->posting_call(), end->TryPost(0, kMiB, &ignored));
    }
    in->Close();
    out->Close();
  }
  side.Meet();
}

void OutlivesAnotherCommunicator(Side& side) {
  NeedVersion(11, side.rank());
  Plan plan{.size = 100};
  const auto staying = side.Join(plan.buffer_size());
  for (; plan.seed < 3; ++plan.seed) {
    {
      const auto passing = side.NewRank();
      // Round 0 connects two transient ranks. Later rounds pair a transient with a long-lived rank.
      const bool stays = plan.seed != 0 && side.sends() == (plan.seed == 1);
      const auto end = side.Join(stays ? side.rank() : *passing, side.sends(), plan.buffer_size());
      Flow(*end, plan).Finish();
      side.Meet();
    }
    Flow(*staying, plan).Finish();
  }
  side.Meet();
}

void Reloads(Side& side) {
  for (uint64_t round = 0; round < 3; ++round) {
    const auto rank = side.NewRank();
    Connection(*rank, *rank, kKiB).Carry(100, round);
  }
}

// Mimics one rank's NCCL proxy service thread. It connects, registers and closes on the device and
// comm that the proxy progress thread is using, while other ranks init and finalize.
void Serve(Side& side, driver::Line& line, bool sending) {
  const Plan plan{.count = 1500,
                  .size = 100 * kKiB,
                  .size_of = [](size_t i) { return i % 50 == 0 ? 100 * kKiB : i % 500; },
                  .roomy = true};
  const auto rank = side.NewRank();
  const auto join = [&](size_t size) {
    return sending ? rank->ConnectOver(line, size) : rank->AcceptOver(line, size);
  };
  const auto busy = join(plan.buffer_size());
  std::jthread progress([&] { Flow(*busy, plan).Finish(); });
  for (uint64_t round = 0; round < 20; ++round) {
    Flow(*join(kKiB), {.size = 100, .seed = round}).Finish();
    void* memory = nullptr;
    Succeed("regMr", busy->block().Register(rank->plugin(), busy->comm(), 0, kKiB, &memory));
    Succeed("deregMr", rank->plugin().Deregister(busy->comm(), memory));
    if (round % 10 != 0 || !sending) continue;
    const auto passing = side.NewRank();
    void* listener = passing->Listen().listener;
    // Before v11 there is no finalize to reclaim the listener.
    if (passing->plugin().version() < 11) passing->plugin().CloseListen(listener);
  }
  progress.join();
  Succeed(line.Meet());
}

// Two communicators of two ranks, all in one process.
void SetsUpDuringTraffic(Side& side) {
  constexpr Duration kPatience = std::chrono::hours(1);
  std::array lines = {Succeed(driver::Line::Pair(kPatience)),
                      Succeed(driver::Line::Pair(kPatience))};
  std::vector<std::jthread> ranks;
  for (auto& ends : lines) {
    ranks.emplace_back(Serve, std::ref(side), std::ref(ends.first), true);
    ranks.emplace_back(Serve, std::ref(side), std::ref(ends.second), false);
  }
}

}  // namespace

std::vector<Case> SetUpCases() {
  using enum Sides;
  using enum Needs;
  return {
      {kLoadCase, "It exports a table with a name and every call that NCCL makes", Loads, kOne,
       kProcesses},
      {kInitCase, "init and finalize succeed, and there is a device", Initialises, kOne,
       kProcesses},
      {kConnectCase, "Two processes connect, exchange a message and close", Connects, kTwo},
      {"abi.properties", "Each device has its own name, and sets what NCCL reads",
       [](Side& side) { ExamineAllDevices(side.rank()); }, kOne},
      {"abi.fused-devices", "A device from makeVDevice is a new one, and carries data",
       FusesDevices, kOne, kProcesses},
      {"abi.handle", "A handle fits 128 bytes, which may be dirty and unaligned", KeepsToItsHandle,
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
