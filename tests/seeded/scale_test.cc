// Connects many ranks all to all, and measures the memory that this takes.

#include <iostream>

#include "absl/strings/str_format.h"
#include "tests/seeded/footprint.h"
#include "tests/seeded/mesh.h"
#include "tests/sim/virtual_time.h"

namespace weft::seeded {
namespace {

using test::kKiB;
using test::kMiB;

// All ranks share one thread, so with the default time step each would seem very slow to its peers.
constexpr sim::RunOptions kOptions = {.step = std::chrono::nanoseconds(2)};
constexpr size_t kEagerSize = 64;
constexpr int kLargeJob = 100'000;

uint64_t TotalWrites(int nics) {
  uint64_t writes = 0;
  for (int nic = 0; nic < nics; ++nic) writes += sim::Simulator().CountersOf(nic).writes;
  return writes;
}

void Print(std::string_view what, const Footprint& footprint) {
  std::cout << absl::StrFormat("  %-40s %12.0f B heap %10.0f B mapped\n", what, footprint.heap,
                               footprint.mapped);
}

// The memory that `work` adds.
Footprint GrowthOf(absl::FunctionRef<void()> work) {
  const Footprint before = FootprintNow();
  work();
  return FootprintNow() - before;
}

class Scale : public testing::Test {
 protected:
  void TearDown() override { EXPECT_THAT(test::TakeWarnings(), testing::IsEmpty()); }

 private:
  test::ScopedEnv protocol_{"WEFT_PROTOCOL", "rdma"};
};

TEST_F(Scale, RanksConnectAllToAllAtOnceAndExchangeEagerAndWrittenMessages) {
  constexpr size_t kRanks = test::kSanitized ? 32 : 256;
  // Lets small messages go by RMA write.
  const test::ScopedEnv eager_limit("WEFT_EAGER_MAX_SIZE", "256");
  constexpr size_t kWrittenSize = 512;
  sim::ForEachSeed(1, kOptions, [](uint64_t) {
    Mesh mesh({.ranks = kRanks, .rails = 1, .channels = 1, .max_message_size = kWrittenSize});
    const Footprint growth = GrowthOf([&] {
      mesh.Connect(mesh.All(0));
      mesh.Exchange(mesh.All(0), kEagerSize);
      EXPECT_EQ(TotalWrites(1), 0U);
      mesh.Exchange(mesh.All(0), kWrittenSize);
      EXPECT_EQ(TotalWrites(1), kRanks * (kRanks - 1));
    });
    Print(absl::StrCat("one of ", kRanks, " ranks, all busy at once"), growth / kRanks);
    EXPECT_LT(growth.total() / kRanks, 16 * kMiB);
    mesh.CloseSenders(mesh.All(0));
    mesh.CloseReceivers(mesh.All(0));
  });
}

// The memory of a comm's two ends. Each includes one MR handle.
struct CommFootprint {
  Footprint both() const { return sender + receiver; }

  Footprint sender;
  Footprint receiver;
};

struct Costs {
  Footprint worker;
  Footprint idle_peer;
  Footprint used_peer;
  CommFootprint idle;
  CommFootprint used;
  // A worker's tables do not shrink when a comm closes.
  Footprint table_entries;
};

// Measures the memory that closing frees. A rank's first close is excluded: it sends a packet to
// every peer that the rank has sent to, which grows its pools.
CommFootprint CloseAndMeasure(Mesh& mesh, size_t channel, size_t ranks) {
  mesh.CloseSenders({channel, 1, 1});
  const Mesh::CommRange rest{channel, 2, ranks - 1};
  const auto comms = static_cast<double>(ranks * (ranks - 2));
  const Footprint open = FootprintNow();
  mesh.CloseSenders(rest);
  const Footprint half_closed = FootprintNow();
  mesh.CloseReceivers(rest);
  const Footprint closed = FootprintNow();
  mesh.CloseReceivers({channel, 1, 1});
  return {(open - half_closed) / comms, (half_closed - closed) / comms};
}

// Works on one distance at a time, so that the pools do not grow and hide the per-peer cost.
Costs Measure(size_t ranks, int rails) {
  constexpr size_t kWrittenSize = 9 * kKiB;
  const auto pairs = static_cast<double>(ranks * (ranks - 1));
  Mesh mesh({.ranks = ranks, .rails = rails, .channels = 2, .max_message_size = kWrittenSize});
  const auto connect = [&](size_t channel) {
    for (size_t distance = 1; distance < ranks; ++distance) {
      mesh.Connect({channel, distance, distance});
    }
  };
  const auto exchange = [&] {
    for (size_t distance = 1; distance < ranks; ++distance) {
      mesh.Exchange({0, distance, distance}, kEagerSize);
      mesh.Exchange({0, distance, distance}, kWrittenSize);
    }
  };
  Costs costs;
  costs.worker = GrowthOf([&] { mesh.OpenWorkers(); }) / static_cast<double>(ranks);
  const Footprint first_channel = GrowthOf([&] { connect(0); }) / pairs;
  const Footprint second_channel = GrowthOf([&] { connect(1); }) / pairs;
  costs.idle_peer = first_channel - second_channel;
  costs.idle = CloseAndMeasure(mesh, 1, ranks);
  costs.table_entries = second_channel - costs.idle.both();
  const Footprint traffic = GrowthOf(exchange) / pairs;
  costs.used = CloseAndMeasure(mesh, 0, ranks);
  costs.used_peer = costs.idle_peer + traffic - (costs.used.both() - costs.idle.both());
  return costs;
}

void Report(const Costs& costs) {
  Print("worker", costs.worker);
  Print("peer, idle", costs.idle_peer);
  Print("peer, after traffic", costs.used_peer);
  Print("send end, idle", costs.idle.sender);
  Print("send end, after traffic", costs.used.sender);
  Print("receive end, idle", costs.idle.receiver);
  Print("receive end, after traffic", costs.used.receiver);
  Print("table entries for both ends", costs.table_entries);
  const auto mebibytes_in_large_job = [&](const Footprint& peer, const CommFootprint& ends) {
    const Footprint for_each_peer = peer + ends.both() + costs.table_entries;
    return (costs.worker + for_each_peer * (kLargeJob - 1)).total() / kMiB;
  };
  std::cout << absl::StrFormat(
      "  one of %d ranks, with a comm each way to all: %.0f MiB idle, %.0f MiB after traffic\n",
      kLargeJob, mebibytes_in_large_job(costs.idle_peer, costs.idle),
      mebibytes_in_large_job(costs.used_peer, costs.used));
}

class Memory : public Scale, public testing::WithParamInterface<int> {};

TEST_P(Memory, StaysSmallForEachPeerAndComm) {
  const int rails = GetParam();
  const size_t ranks = test::kSanitized ? 12 : (rails == 1 ? 100 : 25);
  sim::ForEachSeed(1, kOptions, [&](uint64_t) {
    const Costs costs = Measure(ranks, rails);
    std::cout << ranks << " ranks with " << rails << " rail(s):\n";
    Report(costs);
    EXPECT_LT(costs.worker.total(), static_cast<double>(1 + rails) * kMiB);
    // A single rail has a standby.
    EXPECT_LT(costs.used_peer.total(), (2.0 + std::max(rails, 2)) * 2 * kKiB);
    EXPECT_LE((costs.idle.both() + costs.table_entries).total(), 8 * kKiB);
    EXPECT_LT(costs.used.both().total(), 16 * kKiB);
  });
}

INSTANTIATE_TEST_SUITE_P(Rails, Memory, testing::Values(1, 4, 8),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::seeded
