// NCCL drives Weft's GPU path, on the simulated provider and the stand-in driver. The CPU faults on
// GPU memory there, and a violation of the provider's rules fails the process.

#include "tests/nccl/job.h"
#include "tests/nccl/spy.h"

namespace weft::nccl_rig {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

const SpyCounts& GetSpyCounts() {
  void* spy = dlopen(kSpyPlugin, RTLD_NOW | RTLD_NOLOAD);
  if (spy == nullptr) Must(absl::NotFoundError("NCCL has not loaded the spy"));
  return *reinterpret_cast<decltype(&weft_spy_counts)>(dlsym(spy, "weft_spy_counts"))();
}

size_t UnflushedReads() { return CudaRuntime::Get().memory().unflushed_reads(); }

// Runs the job through the spy plugin. Also checks that it used GPUDirect, leaked no registration,
// and read no unflushed data unless flushing is disabled.
void RunWithSpy(GpuDirectJob job, const std::function<void(const Rank&, Communicator&)>& body,
                const std::function<void()>& afterwards) {
  job.variables["NCCL_NET_PLUGIN"] = kSpyPlugin;
  job.Run(
      [&](const Rank& rank) {
        const auto communicator = rank.Connect();
        body(rank, *communicator);
        rank.Barrier();
        Must(communicator->Destroy());
        EXPECT_THAT(rank.log.Text(), HasSubstr("/GDRDMA"));
      },
      [&] {
        EXPECT_EQ(GetSpyCounts().open_registrations, 0);
        if (!job.variables.contains("WEFT_GDR_FLUSH_DISABLE")) {
          EXPECT_EQ(UnflushedReads(), 0);
        }
        afterwards();
      });
}

void UseAllSizes(const Rank&, Communicator& communicator) {
  for (const size_t size : {size_t{4}, 5 * kKiB, 300 * kKiB, 3 * kMiB}) {
    Must(communicator.AllReduce(size));
    Must(communicator.AllToAll(size));
  }
}

TEST(GpuDirect, RegistersDmaBufsAndFlushesBeforeAKernelReads) {
  RunWithSpy({.hosts = 3}, UseAllSizes, [] {
    EXPECT_GT(GetSpyCounts().dma_buf_registrations, 0);
    EXPECT_EQ(GetSpyCounts().gpu_pointer_registrations, 0);
    EXPECT_GT(GetSpyCounts().flushes, 0);
  });
}

TEST(GpuDirect, RegistersPointersWhereTheDriverHasNoDmaBuf) {
  RunWithSpy({.dma_buf = false}, UseAllSizes, [] {
    EXPECT_EQ(GetSpyCounts().dma_buf_registrations, 0);
    EXPECT_GT(GetSpyCounts().gpu_pointer_registrations, 0);
    EXPECT_GT(GetSpyCounts().flushes, 0);
  });
}

// Shows that the other tests would notice a missing flush.
TEST(GpuDirect, WithoutTheFlushAKernelReadsTooEarly) {
  RunWithSpy({.variables = {{"WEFT_GDR_FLUSH_DISABLE", "1"}}}, UseAllSizes,
             [] { EXPECT_GT(UnflushedReads(), 0); });
}

TEST(GpuDirect, SendsStraightFromBuffersThatTheUserHasRegistered) {
  const auto body = [](const Rank&, Communicator& communicator) {
    Must(communicator.RegisterBuffers(32 * kMiB));
    for (int round = 0; round < 2; ++round) {
      Must(communicator.AllReduce(5 * kMiB + 4));
      Must(communicator.AllToAll(16 * kMiB));
    }
  };
  // No message through NCCL's own buffers is larger than 1 MiB.
  RunWithSpy({.variables = {{"NCCL_PROTO", "Simple"}}}, body,
             [] { EXPECT_GT(GetSpyCounts().max_send_size, kMiB); });
}

// With PXN, one GPU's proxy thread sends for both GPUs of its host, and the receiver posts one
// grouped receive for both. Before 2.27 NCCL hangs on such shared comms, so Weft disables sharing.
TEST(GpuDirect, PxnMakesGroupedReceives) {
  static std::atomic<bool> shares_comms;
  const auto body = [](const Rank& rank, Communicator& communicator) {
    shares_comms = !rank.library.release().starts_with("2.26");
    UseAllSizes(rank, communicator);
    EXPECT_THAT(rank.log.LinesAfter("[send] via NET/Weft/"),
                Contains(ContainsRegex(R"(^[0-9]\([0-9]\)/GDRDMA/Shared)")));
  };
  RunWithSpy({.gpus_per_host = 2, .variables = {{"WEFT_PROTOCOL", "rdma"}}}, body,
             [] { EXPECT_EQ(GetSpyCounts().max_receive_group, shares_comms ? 2 : 1); });
}

class LowLatencyProtocols : public testing::TestWithParam<std::string> {};

// Under LL and LL128 the kernels poll flags in the data, without waiting for Weft's completion.
TEST_P(LowLatencyProtocols, ArriveWholeByRingAndTree) {
  for (const std::string algorithm : {"ring", "tree"}) {
    const auto body = [&](const Rank& rank, Communicator& communicator) {
      for (const size_t size : {size_t{4}, size_t{1924}, 2 * kMiB}) {
        Must(communicator.AllReduce(size));
      }
      if (rank.number != 0) return;
      EXPECT_THAT(rank.library.kernels().TakeAlgoProtos(),
                  ElementsAre(algorithm + " " + GetParam()));
    };
    RunWithSpy({.hosts = 3, .variables = {{"NCCL_ALGO", algorithm}, {"NCCL_PROTO", GetParam()}}},
               body, [] {});
  }
}

INSTANTIATE_TEST_SUITE_P(GpuDirect, LowLatencyProtocols, testing::Values("LL", "LL128"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::nccl_rig
