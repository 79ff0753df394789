// Which kinds of memory the plugin reports in ptrSupport, and what registering them does.

#include <filesystem>

#include "core/file_descriptor.h"
#include "tests/gpu/with_gpus.h"

namespace weft::test {
namespace {

using PtrSupport = WithGpus;
using RegMr = WithGpus;

constexpr int kEveryKind = nccl::kPtrHost | nccl::kPtrCuda | nccl::kPtrDmaBuf;

struct PtrSupportCase {
  const char* variable = "WEFT_DISABLE_GDR";
  const char* value = "0";
  cuda::DriverConfig driver;
  sim::InjectedErrors errors;
  int kinds = nccl::kPtrHost;
  std::string summary;
};

bool IsCxi() { return SimModelName() == "cxi"; }

void ExpectPtrSupport(const PtrSupportCase& test_case) {
  SCOPED_TRACE(test_case.summary);
  const ScopedEnv setting(test_case.variable, test_case.value);
  SimulateGpuProtocolsInChild([&] {
    cuda::Driver().Reset(test_case.driver);
    InjectErrorsOnEveryNic(test_case.errors);
    Host alice{0};
    EXPECT_THAT(TakeSummary(), testing::ContainsRegex(test_case.summary));
    EXPECT_EQ(alice.Properties().ptrSupport, test_case.kinds);
    EXPECT_EQ(cuda::Driver().OpenObjects(), 0);
    // Staging through host memory is slow on such a NIC, and NCCL would not say so.
    const bool unwanted = test_case.kinds == nccl::kPtrHost && EnvEquals("WEFT_DISABLE_GDR", "0") &&
                          !test_case.driver.pci_addresses.empty();
    if (unwanted) {
      EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off"));
    }
    Host bob{2};
    for (const auto& [kind, memory] : {std::pair(nccl::kPtrHost, Memory::kHost),
                                       {nccl::kPtrCuda, Memory::kGpu},
                                       {nccl::kPtrDmaBuf, Memory::kDmaBuf}}) {
      if ((test_case.kinds & kind) == 0) continue;
      alice.UseMemory(memory);
      bob.UseMemory(memory);
      EXPECT_TRUE(Connection(alice, bob, 64 * kKiB).TryTransfer(64 * kKiB));
    }
  });
}

TEST_F(PtrSupport, HasBothKindsOfGpuMemoryWhenTheirProbesSucceed) {
  if (IsCxi()) GTEST_SKIP() << "it is given no dma-buf";
  ExpectPtrSupport({.kinds = kEveryKind, .summary = "GPUDirect on .flush by read; dma-buf."});
}

TEST_F(PtrSupport, LacksTheKindWhoseProbeFails) {
  if (IsCxi()) GTEST_SKIP() << "it has only one kind";
  constexpr int kWithoutDmaBuf = kEveryKind & ~nccl::kPtrDmaBuf;
  ExpectPtrSupport({.errors = {.dma_bufs = true},
                    .kinds = kWithoutDmaBuf,
                    .summary = "GPUDirect on .*no dma-buf: a trial registration failed"});
  ExpectPtrSupport({.driver = {.exports_dma_bufs = false},
                    .kinds = kWithoutDmaBuf,
                    .summary = "no dma-buf: the GPU's driver exports no dma-buf"});
  ExpectPtrSupport({.driver = {.failing_call = "cuMemGetHandleForAddressRange"},
                    .kinds = kWithoutDmaBuf,
                    .summary = "no dma-buf: cuMemGetHandleForAddressRange: CUDA_ERROR_UNKNOWN"});
  ExpectPtrSupport({.variable = "OFI_NCCL_DISABLE_DMABUF",
                    .value = "1",
                    .kinds = kWithoutDmaBuf,
                    .summary = "no dma-buf: WEFT_DISABLE_DMABUF is on"});
  ExpectPtrSupport({.errors = {.gpu_pointers = true},
                    .kinds = kEveryKind & ~nccl::kPtrCuda,
                    .summary = "GPUDirect on .*; dma-buf"});
}

TEST_F(PtrSupport, IsHostMemoryAloneWithTheReasonWhenEveryProbeFails) {
  ExpectPtrSupport({.errors = {.gpu_pointers = true, .dma_bufs = true},
                    .summary = "GPUDirect off .a trial registration failed.*and as a dma-buf"});
  ExpectPtrSupport(
      {.driver = {.pci_addresses = {}}, .summary = "GPUDirect off .cuInit: CUDA_ERROR_NO_DEVICE"});
  ExpectPtrSupport({.value = "1", .summary = "GPUDirect off .WEFT_DISABLE_GDR is on"});
  for (const std::string call :
       {"cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuMemAlloc", "cuPointerGetAttribute"}) {
    ExpectPtrSupport({.driver = {.failing_call = call}, .summary = "GPUDirect off ." + call});
  }
}

TEST_F(PtrSupport, IsHostMemoryAloneWhereTheProviderWouldCallCuda) {
  if (SimModelName() != "verbs") {
    return ExpectPtrSupport({.errors = {.disabling_cuda_api = true},
                             .summary = "GPUDirect off .the provider would call CUDA"});
  }
  SimulateWith("sendrecv", [] {
    EXPECT_EQ(Host{0}.Properties().ptrSupport, nccl::kPtrHost);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("would call CUDA", "WEFT_PROTOCOL=rdma"));
  });
}

TEST_F(PtrSupport, LacksDmaBufsOnCxiInEveryRelease) {
  for (const char* release : {"LIBFABRIC_1_22", "WEFT_LIBFABRIC"}) {
    const std::string library = ReadProcessEnvironment().at(release);
    ExpectPtrSupport({.variable = "WEFT_LIBFABRIC",
                      .value = library.c_str(),
                      .kinds = IsCxi() ? kEveryKind & ~nccl::kPtrDmaBuf : kEveryKind,
                      .summary = IsCxi() ? "no dma-buf: cxi would map only" : "; dma-buf"});
  }
}

TEST_F(PtrSupport, HasGpuMemoryThoughAnotherThreadCapturesAStream) {
  const ScopedEnv capturing("TEST_STREAM_IS_CAPTURED", "1");
  SimulateGpuProtocolsInChild([] {
    cuda::Driver().TakeCalls();
    EXPECT_NE(Host{0}.Properties().ptrSupport & nccl::kPtrCuda, 0);
    EXPECT_EQ(cuda::Driver().OpenObjects(), 0);
    // The second call restores the thread's capture mode.
    EXPECT_EQ(std::ranges::count(cuda::Driver().TakeCalls(), "cuThreadExchangeStreamCaptureMode"),
              2);
  });
}

TEST_F(PtrSupport, KeepsANicThatCannotBeOpenedForAMoment) {
  SimulateInChild([] {
    Simulator().SetInjectedErrors(2, {.endpoints = true});
    std::thread other_rank([] {
      std::this_thread::sleep_for(milliseconds(50));
      Simulator().SetInjectedErrors(2, {});
    });
    TestRank rank;
    other_rank.join();
    int devices = 0;
    Must(rank.plugin().Devices(&devices));
    EXPECT_EQ(devices, kNics);
  });
}

TEST_F(PtrSupport, DiffersForTheOneNicThatFailsItsProbe) {
  SimulateGpuProtocolsInChild([] {
    Simulator().SetInjectedErrors(2, {.gpu_pointers = true, .dma_bufs = true});
    Host good{0};
    Host bad{2};
    EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off for", bad.Properties().name));
    EXPECT_EQ(good.Properties().ptrSupport, IsCxi() ? kEveryKind & ~nccl::kPtrDmaBuf : kEveryKind);
    EXPECT_EQ(bad.Properties().ptrSupport, nccl::kPtrHost);
    good.UseMemory(Memory::kGpu);
    EXPECT_TRUE(Connection(good, bad, 64 * kKiB).TryTransfer(64 * kKiB));
    EXPECT_TRUE(Connection(bad, good, 64 * kKiB).TryTransfer(64 * kKiB));
  });
}

TEST_F(PtrSupport, IsHostMemoryAloneWithChecksums) {
  const ScopedEnv checksums("WEFT_CHECKSUM", "1");
  SimulateInChild([] {
    EXPECT_EQ(Host{0}.Properties().ptrSupport, nccl::kPtrHost);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off", "WEFT_CHECKSUM"));
  });
}

TEST_F(RegMr, WhatIsNotGpuMemoryFailsAndHarmsNothing) {
  SimulateGpuProtocols([] {
    GpuHost alice{0};
    const Connection connection(alice, alice, kKiB);
    std::array<std::byte, 64> on_host{};
    void* handle = nullptr;
    EXPECT_EQ(alice.plugin().Register(connection.sender->comm(), on_host.data(), on_host.size(),
                                      nccl::kPtrCuda, &handle),
              Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("not GPU memory"));
    EXPECT_EQ(alice.plugin().RegisterDmaBuf(connection.sender->comm(), connection.sender->address(),
                                            64, 0, -2, &handle),
              Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("descriptor"));
    EXPECT_EQ(handle, nullptr);
    EXPECT_TRUE(connection.TryTransfer(kKiB));
  });
}

// NCCL tries a user's buffer as a dma-buf, and then by its address.
TEST_F(RegMr, AnUnsupportedKindFailsAndTheOtherStillWorks) {
  SimulateGpuProtocols([] {
    InjectErrorsOnEveryNic({.dma_bufs = true});
    GpuHost alice{0};
    const Connection connection(alice, alice, kKiB);
    void* handle = nullptr;
    const MemoryBuffer block(kKiB, Memory::kGpu);
    const FileDescriptor dma_buf(cuda::Driver().ExportDmaBuf(block.address()));
    EXPECT_NE(alice.plugin().RegisterDmaBuf(connection.sender->comm(), block.address(), kKiB, 0,
                                            dma_buf.get(), &handle),
              Result::kSuccess);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("does not take GPU memory as a dma-buf"));
    EXPECT_TRUE(connection.TryTransfer(kKiB));
  });
}

TEST_F(RegMr, PartOfADmaBufOnAnotherGpuReachesJustThoseBytes) {
  constexpr size_t kStart = 12 * kKiB + 24;
  constexpr size_t kSize = 40 * kKiB;
  SimulateGpuProtocols([&] {
    GpuHost alice{0};
    const Connection connection(alice, alice, kSize);
    TestComm& receiver = *connection.receiver;
    const MemoryBuffer block(64 * kKiB, Memory::kDmaBuf, 1);
    void* handle = nullptr;
    Must(block.Register(alice.plugin(), receiver.comm(), kStart, kSize, &handle));
    void* receive = nullptr;
    Must(
        alice.plugin().Receive(receiver.comm(), block.address() + kStart, kSize, handle, &receive));
    connection.sender->Complete(connection.sender->Send(0, kSize, 1));
    EXPECT_EQ(receiver.Complete(receive), kSize);
    std::vector<std::byte> expected(block.bytes().size());
    std::ranges::copy(connection.sender->bytes(), expected.begin() + kStart);
    EXPECT_TRUE(std::ranges::equal(block.bytes(), expected));
    Must(alice.plugin().Deregister(receiver.comm(), handle));
  });
}

TEST_F(RegMr, ADmaBufLeavesNoDescriptorOpen) {
  const auto open_descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  SimulateGpuProtocols([&] {
    GpuHost alice({0}, Memory::kDmaBuf);
    const Connection first(alice, alice, kKiB);
    const auto before = open_descriptors();
    EXPECT_TRUE(Connection(alice, alice, kKiB).TryTransfer(kKiB));
    EXPECT_EQ(open_descriptors(), before);
  });
}

}  // namespace
}  // namespace weft::test
