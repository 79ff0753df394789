// Collectives with checked data, over real tcp.

#include "tests/nccl/job.h"
#include "tests/nccl/spy.h"

namespace weft::nccl_rig {
namespace {

using testing::Contains;
using testing::ElementsAre;

// Fewer elements than ranks, odd sizes around NCCL's chunk sizes, and more than its buffers hold.
constexpr std::array<size_t, 6> kSizes = {4, 28, 16388, 131076, 1000004, 9 * kMiB};
constexpr std::array<size_t, 4> kSizesPerPeer = {4, 4100, 131076, 1200004};

class Ranks : public testing::TestWithParam<int> {};

void ExpectAllReduceBy(const std::string& algorithm, int hosts) {
  TcpJob{.hosts = hosts, .variables = {{"NCCL_ALGO", algorithm}}}.Run([&](const TcpRank& rank) {
    const auto communicator = rank.Connect();
    for (const size_t size : kSizes) Must(communicator->AllReduce(size));
    Must(communicator->Destroy());
    // Weft has ruled out LL and LL128, which tcp cannot carry safely.
    EXPECT_THAT(rank.library.kernels().TakeAlgoProtos(), ElementsAre(algorithm + " Simple"));
    EXPECT_GT(rank.BytesSent(0), kSizes.back());
  });
}

TEST_P(Ranks, RingAllReduce) { ExpectAllReduceBy("ring", GetParam()); }

TEST_P(Ranks, TreeAllReduce) { ExpectAllReduceBy("tree", GetParam()); }

TEST_P(Ranks, AllToAll) {
  TcpJob{.hosts = GetParam()}.Run([](const TcpRank& rank) {
    const auto communicator = rank.Connect();
    for (const size_t size : kSizesPerPeer) Must(communicator->AllToAll(size));
    Must(communicator->Destroy());
    EXPECT_THAT(rank.library.kernels().TakeAlgoProtos(), Contains("send Simple"));
    EXPECT_GT(rank.BytesSent(0), kSizesPerPeer.back() * (rank.all_ranks.size() - 1));
  });
}

INSTANTIATE_TEST_SUITE_P(Data, Ranks, testing::Values(2, 3, 5, 8),
                         testing::PrintToStringParamName());

TEST(Data, GoesOverEveryRail) {
  TcpJob{.hosts = 3, .rails = 4, .variables = {{"WEFT_RAILS", "4"}}}.Run([](const TcpRank& rank) {
    const auto communicator = rank.Connect();
    for (int round = 0; round < 4; ++round) Must(communicator->AllReduce(8 * kMiB));
    Must(communicator->AllToAll(2 * kMiB));
    Must(communicator->Destroy());
    for (size_t rail = 0; rail < 4; ++rail) EXPECT_GT(rank.BytesSent(rail), kMiB) << rail;
  });
}

TEST(Data, GoesUnderSendrecv) {
  TcpJob{.hosts = 3, .variables = {{"WEFT_PROTOCOL", "sendrecv"}}}.Run([](const TcpRank& rank) {
    const auto communicator = rank.Connect();
    for (const size_t size : kSizes) Must(communicator->AllReduce(size));
    for (const size_t size : kSizesPerPeer) Must(communicator->AllToAll(size));
    Must(communicator->Destroy());
    EXPECT_THAT(rank.log.Text(), testing::HasSubstr("protocol sendrecv"));
  });
}

// Shows that the rig's own checks can fail.
TEST(Data, ThatAPluginCorruptsIsDetected) {
  TcpJob{.variables = {{"NCCL_NET_PLUGIN", kSpyPlugin}, {"SPY_CORRUPTS", "1"}}}.Run(
      [](const TcpRank& rank) {
        const auto communicator = rank.Connect();
        EXPECT_EQ(communicator->AllReduce(64 * kKiB).code(), absl::StatusCode::kDataLoss);
        EXPECT_EQ(communicator->AllToAll(64 * kKiB).code(), absl::StatusCode::kDataLoss);
        Must(communicator->Destroy());
      });
}

}  // namespace
}  // namespace weft::nccl_rig
