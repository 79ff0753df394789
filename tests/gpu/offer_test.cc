// Which kinds of memory NCCL is offered, and what registering them does.

#include <filesystem>

#include "tests/gpu/with_gpus.h"

namespace weft::test {
namespace {

using Offer = WithGpus;
using Registering = WithGpus;

constexpr int kEveryKind = nccl::kHostMemory | nccl::kCudaMemory | nccl::kDmaBufMemory;

struct Node {
  const char* variable = "WEFT_DISABLE_GDR";
  const char* value = "0";
  cuda::Setup driver;
  sim::Refusals refusals;
  int kinds = nccl::kHostMemory;
  std::string summary;
};

void ExpectOffer(const Node& node) {
  SCOPED_TRACE(node.summary);
  const ScopedVariable setting(node.variable, node.value);
  SimulateGpuProtocolsAfresh([&] {
    cuda::Driver().Reset(node.driver);
    RefuseOnEveryNic(node.refusals);
    Host alice{0};
    EXPECT_THAT(TakeSummary(), testing::ContainsRegex(node.summary));
    EXPECT_EQ(alice.Properties().memory_kinds, node.kinds);
    EXPECT_EQ(cuda::Driver().OpenObjects(), 0);
    // Staging through host memory is slow on such a NIC, and NCCL would not say so.
    const bool unwanted = node.kinds == nccl::kHostMemory && IsSetTo("WEFT_DISABLE_GDR", "0") &&
                          !node.driver.pci_addresses.empty();
    if (unwanted) {
      EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off"));
    }
    Host bob{2};
    for (const auto& [kind, memory] : {std::pair(nccl::kHostMemory, Memory::kHost),
                                       {nccl::kCudaMemory, Memory::kGpu},
                                       {nccl::kDmaBufMemory, Memory::kDmaBuf}}) {
      if ((node.kinds & kind) == 0) continue;
      alice.UseMemory(memory);
      bob.UseMemory(memory);
      EXPECT_TRUE(Connection(alice, bob, 64 * kKiB).Carries(64 * kKiB));
    }
  });
}

TEST_F(Offer, HoldsBothKindsOfGpuMemoryWhenTheirTrialsWork) {
  ExpectOffer({.kinds = kEveryKind, .summary = "GPUDirect on .flush by read; dma-buf."});
}

TEST_F(Offer, LacksTheKindWhoseTrialFails) {
  constexpr int kWithoutDmaBuf = kEveryKind & ~nccl::kDmaBufMemory;
  ExpectOffer({.refusals = {.dma_bufs = true},
               .kinds = kWithoutDmaBuf,
               .summary = "GPUDirect on .*no dma-buf: a trial registration failed"});
  ExpectOffer({.driver = {.exports_dma_bufs = false},
               .kinds = kWithoutDmaBuf,
               .summary = "no dma-buf: the GPU's driver exports no dma-buf"});
  ExpectOffer({.driver = {.failing_call = "cuMemGetHandleForAddressRange"},
               .kinds = kWithoutDmaBuf,
               .summary = "no dma-buf: cuMemGetHandleForAddressRange: CUDA_ERROR_UNKNOWN"});
  ExpectOffer({.variable = "OFI_NCCL_DISABLE_DMABUF",
               .value = "1",
               .kinds = kWithoutDmaBuf,
               .summary = "no dma-buf: WEFT_DISABLE_DMABUF is on"});
  ExpectOffer({.refusals = {.gpu_pointers = true},
               .kinds = kEveryKind & ~nccl::kCudaMemory,
               .summary = "GPUDirect on .*; dma-buf"});
}

TEST_F(Offer, IsHostMemoryAloneWithTheReasonWhenNoTrialWorks) {
  ExpectOffer({.refusals = {.gpu_pointers = true, .dma_bufs = true},
               .summary = "GPUDirect off .a trial registration failed.*and as a dma-buf"});
  ExpectOffer(
      {.driver = {.pci_addresses = {}}, .summary = "GPUDirect off .cuInit: CUDA_ERROR_NO_DEVICE"});
  ExpectOffer({.value = "1", .summary = "GPUDirect off .WEFT_DISABLE_GDR is on"});
  for (const std::string call :
       {"cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuMemAlloc", "cuPointerGetAttribute"}) {
    ExpectOffer({.driver = {.failing_call = call}, .summary = "GPUDirect off ." + call});
  }
}

TEST_F(Offer, IsHostMemoryAloneWhereTheProviderWouldCallCuda) {
  if (Personality() != "verbs") {
    return ExpectOffer({.refusals = {.doing_without_cuda = true},
                        .summary = "GPUDirect off .the provider would call CUDA"});
  }
  SimulateWith("sendrecv", [] {
    EXPECT_EQ(Host{0}.Properties().memory_kinds, nccl::kHostMemory);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("would call CUDA", "WEFT_PROTOCOL=rdma"));
  });
}

TEST_F(Offer, LacksDmaBufsOnACxiThatOnlySeemsToTakeThem) {
  const std::string old_library = ReadProcessEnvironment().at("LIBFABRIC_1_22");
  const bool cxi = Personality() == "cxi";
  ExpectOffer({.variable = "WEFT_LIBFABRIC",
               .value = old_library.c_str(),
               .kinds = cxi ? kEveryKind & ~nccl::kDmaBufMemory : kEveryKind,
               .summary = cxi ? "no dma-buf: it needs libfabric 2.5" : "; dma-buf"});
}

TEST_F(Offer, DiffersForTheOneNicThatFailsItsTrial) {
  SimulateGpuProtocolsAfresh([] {
    Simulator().SetRefusals(2, {.gpu_pointers = true, .dma_bufs = true});
    Host good{0};
    Host bad{2};
    EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off for", bad.Properties().name));
    EXPECT_EQ(good.Properties().memory_kinds, kEveryKind);
    EXPECT_EQ(bad.Properties().memory_kinds, nccl::kHostMemory);
    good.UseMemory(Memory::kGpu);
    EXPECT_TRUE(Connection(good, bad, 64 * kKiB).Carries(64 * kKiB));
    EXPECT_TRUE(Connection(bad, good, 64 * kKiB).Carries(64 * kKiB));
  });
}

TEST_F(Offer, IsHostMemoryAloneWithChecksums) {
  const ScopedVariable checksums("WEFT_CHECKSUM", "1");
  SimulateAfresh([] {
    EXPECT_EQ(Host{0}.Properties().memory_kinds, nccl::kHostMemory);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("GPUDirect is off", "WEFT_CHECKSUM"));
  });
}

TEST_F(Registering, WhatIsNotGpuMemoryFailsAndHarmsNothing) {
  SimulateGpuProtocols([] {
    GpuHost alice{0};
    const Connection connection(alice, alice, kKiB);
    std::array<std::byte, 64> on_host{};
    void* handle = nullptr;
    EXPECT_EQ(alice.plugin().Register(connection.sender->comm(), on_host.data(), on_host.size(),
                                      nccl::kCudaMemory, &handle),
              Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("not GPU memory"));
    EXPECT_EQ(alice.plugin().RegisterDmaBuf(connection.sender->comm(), connection.sender->address(),
                                            64, 0, -2, &handle),
              Result::kInvalidArgument);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("descriptor"));
    EXPECT_EQ(handle, nullptr);
    EXPECT_TRUE(connection.Carries(kKiB));
  });
}

// NCCL tries a user's buffer as a dma-buf, and then by its address.
TEST_F(Registering, AKindThatWasNotOfferedFailsAndTheOtherStillWorks) {
  SimulateGpuProtocols([] {
    RefuseOnEveryNic({.dma_bufs = true});
    GpuHost alice{0};
    const Connection connection(alice, alice, kKiB);
    void* handle = nullptr;
    EXPECT_NE(
        Block(kKiB, Memory::kDmaBuf).Register(alice.plugin(), connection.sender->comm(), &handle),
        Result::kSuccess);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("does not take GPU memory as a dma-buf"));
    EXPECT_TRUE(connection.Carries(kKiB));
  });
}

TEST_F(Registering, PartOfADmaBufOnAnotherGpuReachesJustThoseBytes) {
  constexpr size_t kStart = 12 * kKiB + 24;
  constexpr size_t kSize = 40 * kKiB;
  SimulateGpuProtocols([&] {
    GpuHost alice{0};
    const Connection connection(alice, alice, kSize);
    End& receiver = *connection.receiver;
    const Block block(64 * kKiB, Memory::kDmaBuf, 1);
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

TEST_F(Registering, ADmaBufLeavesNoDescriptorOpen) {
  const auto open_descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  SimulateGpuProtocols([&] {
    GpuHost alice({0}, Memory::kDmaBuf);
    const Connection first(alice, alice, kKiB);
    const auto before = open_descriptors();
    EXPECT_TRUE(Connection(alice, alice, kKiB).Carries(kKiB));
    EXPECT_EQ(open_descriptors(), before);
  });
}

}  // namespace
}  // namespace weft::test
