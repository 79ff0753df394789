// Cached keys that grant more access than requested, and cxi's handling of GPUs and its variables.

#include <unistd.h>

#include "tests/cuda/control.h"
#include "tests/sim/with_hazards.h"
#include "tests/support/process.h"

namespace weft::sim {
namespace {

using test::ScopedEnv;

// As fi_cxi_ext.h numbers them.
constexpr int kSetOptimizedMrs = -(0xccc << 16) + 5;
constexpr int kSetProvKeyCache = -(0xccc << 16) + 7;

void DisableOption(TestEndpoint& ep, int option) {
  bool off = false;
  EXPECT_EQ(fi_control(&ep.domain->fid, option, &off), 0);
}

// Writes with a read-only key, and again after its MR is closed.
void ExpectWritesToSucceed(EndpointPair& pair, bool succeed) {
  auto region = pair.bob.Register(pair.bob.memory, FI_REMOTE_READ);
  const uint64_t key = fi_mr_key(region.get());
  pair.alice.memory[0] = kMark;
  EXPECT_EQ(pair.WriteAndAwait(1, pair.bob.RemoteAddress(0), key), succeed ? 0 : FI_EACCES);
  EXPECT_TRUE(ViolatedIf(!succeed, "lacks the access right"));
  region.reset();
  EXPECT_EQ(pair.WriteAndAwait(1, pair.bob.RemoteAddress(1), key), succeed ? 0 : FI_EACCES);
  EXPECT_EQ(std::ranges::count(pair.bob.memory, kMark), succeed ? 2 : 0);
}

TEST(CachedKeys, HaveEveryRightAndOutliveTheirRegistrationOnVerbsAndCxi) {
  WithHazards({Hazard::kCachedKeys}, {2, 6}, [](EndpointPair& pair) {
    ExpectWritesToSucceed(pair, IsModel("verbs") || IsModel("cxi"));
  });
}

TEST(CachedKeys, AreExactWithoutACache) {
  const ScopedEnv no_cache("FI_MR_CACHE_MAX_COUNT", "0");
  WithHazards({Hazard::kCachedKeys}, {2, 6},
              [](EndpointPair& pair) { ExpectWritesToSucceed(pair, false); });
}

TEST(CachedKeys, OnCxiAClosedKeyReachesItsSlotsNextRegionUnlessBothOptionsAreOff) {
  if (!IsModel("cxi")) GTEST_SKIP() << "only cxi has them";
  for (const bool optimized : {true, false}) {
    WithHazards({Hazard::kCachedKeys}, {2, 6}, [&](EndpointPair& pair) {
      DisableOption(pair.bob, kSetProvKeyCache);
      if (!optimized) DisableOption(pair.bob, kSetOptimizedMrs);
      ExpectWritesToSucceed(pair, false);
      const std::span memory(pair.bob.memory);
      const uint64_t key = fi_mr_key(pair.bob.Register(memory.first(8), kAllAccess).get());
      const auto next = pair.bob.Register(memory.subspan(100), kAllAccess);
      EXPECT_EQ(pair.WriteAndAwait(1, 0, key), optimized ? 0 : FI_EACCES);
      EXPECT_EQ(memory[100] == kMark, optimized);
    });
  }
}

class Cxi : public testing::Test {
 protected:
  void SetUp() override {
    if (!IsModel("cxi")) GTEST_SKIP() << "only cxi does this";
    cuda::Driver().Reset({});
  }

  static constexpr EndpointConfig kWithGpus = {.caps = FI_MSG | FI_RMA | FI_HMEM};
};

Fid<fid_mr> RegisterDmaBuf(const TestEndpoint& ep, std::span<std::byte> bytes) {
  const fi_mr_dmabuf dma_buf{cuda::Driver().ExportDmaBuf(bytes.data()), 0, bytes.size(),
                             bytes.data()};
  fi_mr_attr attributes{.iov_count = 1, .access = kAllAccess, .iface = FI_HMEM_CUDA};
  attributes.dmabuf = &dma_buf;
  fid_mr* region = nullptr;
  EXPECT_EQ(fi_mr_regattr(ep.domain.get(), &attributes, FI_MR_DMABUF, &region), 0);
  close(dma_buf.fd);
  EXPECT_EQ(fi_mr_bind(region, &ep.endpoint->fid, 0), 0);
  EXPECT_EQ(fi_mr_enable(region), 0);
  return Fid<fid_mr>(region);
}

TEST_F(Cxi, MapsOnlyTheFirstSegmentOfADmaBufAndBefore25Nothing) {
  constexpr size_t kSegment = size_t{2} << 20;
  const std::span<std::byte> bytes = cuda::Driver().Allocate(2 * kSegment, 0);
  for (const Release release : {Release{2, 4}, Release{2, 5}}) {
    const auto scenario = [&](EndpointPair& pair) {
      const auto region = RegisterDmaBuf(pair.bob, bytes);
      for (const size_t offset : {kSegment - 8, kSegment - 7}) {
        const bool is_mapped = release.minor == 5 && offset % 8 == 0;
        EXPECT_EQ(pair.WriteAndAwait(8, offset, fi_mr_key(region.get())) == 0, is_mapped);
        EXPECT_TRUE(ViolatedIf(!is_mapped, "does not cover"));
      }
    };
    WithHazards({Hazard::kShortDmaBufs}, release, scenario, kWithGpus);
  }
  cuda::Driver().Free(bytes.data());
}

TEST_F(Cxi, CallsCudaToOpenAndCloseAnEndpointUnlessHostRegistrationIsDisabled) {
  for (const bool disabled : {false, true}) {
    const ScopedEnv variable("FI_CXI_DISABLE_HOST_REGISTER", disabled ? "1" : "0");
    const TestEndpoint ep(kWithGpus);
    cuda::Driver().TakeCalls();
    ep.OpenEndpoint();
    EXPECT_EQ(cuda::Driver().TakeCalls().size(), disabled ? 0U : 2U);
  }
}

TEST_F(Cxi, AbortsWithoutMatchEntriesUnlessSoftwareMayMatch) {
  for (const std::string mode : {"hardware", "hybrid"}) {
    const ScopedEnv variable("FI_CXI_RX_MATCH_MODE", mode.c_str());
    WithHazards({}, {2, 6}, [&](EndpointPair& pair) {
      Simulator().SetLimits({.match_entries = 2});
      for (int i = 0; i < 3; ++i) ASSERT_EQ(pair.bob.Receive(0, 8), 0);
      EXPECT_TRUE(ViolatedIf(mode == "hardware", "run out of match entries"));
    });
  }
}

TEST_F(Cxi, OpensNoDomainIfTheMonitorThatIsNamedCannotStart) {
  WithHazards({}, {2, 6}, [](EndpointPair&) {
    Simulator().SetInjectedErrors(0, {.userfaultfd = true});
    const ScopedEnv named("FI_MR_CACHE_MONITOR", "userfaultfd");
    EXPECT_THROW(TestEndpoint(), std::runtime_error);
    const ScopedEnv other("FI_MR_CACHE_MONITOR", "kdreg2");
    EXPECT_NO_THROW(TestEndpoint());
  });
}

}  // namespace
}  // namespace weft::sim
