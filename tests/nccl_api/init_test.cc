// What init finds and logs. libfabric reads its variables once, so each case has its own process.

#include <dlfcn.h>

#include <cstring>

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

// Init must fail twice alike, with one warning each time, and one line on stderr in all.
void ExpectInitFails(const char* variable, const char* value, const char* cause) {
  RunInChild([&] {
    const ScopedEnv bad(variable, value);
    testing::internal::CaptureStderr();
    for (const int version : {12, 6}) {
      const auto plugin = Must(Plugin::Load(kPluginPath, version));
      EXPECT_NE(plugin->Init(&CaptureLog), Result::kSuccess);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("init failed", cause));
      int count = 1;
      EXPECT_EQ(plugin->Devices(&count), Result::kInvalidUsage);
      EXPECT_EQ(count, 0);
      TakeWarnings();
    }
    const std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_THAT(printed, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(printed, '\n'), 1);
  });
}

TEST(Init, FailsWithoutLibfabric) {
  ExpectInitFails("WEFT_LIBFABRIC", "libfabric.so.0", "cannot load libfabric: libfabric.so.0");
  ExpectInitFails("WEFT_LIBFABRIC", "libm.so.6", "libm.so.6 is not libfabric");
}

TEST(Init, FailsWithoutAUsableNic) {
  ExpectInitFails("FI_PROVIDER", "pigeon", "no usable NIC");
  ExpectInitFails("FI_TCP_IFACE", "nosuch0", "FI_TCP_IFACE=nosuch0");
}

TEST(Init, FailsOnABadSetting) {
  ExpectInitFails("WEFT_PEER_TIMEOUT", "soon", "WEFT_PEER_TIMEOUT is \"soon\", but must be a time");
}

TEST(Init, CanSucceedAfterAFailureAndWarnsOnceOfAnUnknownName) {
  RunInChild([] {
    const ScopedEnv typo("WEFT_CQ_SIZ", "1");
    {
      const ScopedEnv bad("WEFT_CQ_SIZE", "1");
      EXPECT_NE(Must(Plugin::Load(kPluginPath))->Init(&CaptureLog), Result::kSuccess);
    }
    TestRank rank;
    EXPECT_TRUE(Connection(rank, rank, kKiB).TryTransfer(8));
    EXPECT_THAT(TakeWarnings(), testing::ElementsAre(HasSubstr("the nearest is WEFT_CQ_SIZE"),
                                                     HasSubstr("init failed")));
  });
}

TEST(Init, AContextIsUselessAfterItsFinalize) {
  RunInChild([] {
    TestRank staying;
    const auto plugin = Must(Plugin::Load(kPluginPath));
    Must(plugin->Init(&CaptureLog));
    Must(plugin->Finalize());
    ListenResult listening{};
    EXPECT_EQ(plugin->Listen(0, &listening.handle, &listening.listener), Result::kInvalidArgument);
    EXPECT_EQ(plugin->Finalize(), Result::kInvalidArgument);
  });
}

template <int kVersion>
const nccl::NetVtable<kVersion>& VtableOf() {
  void* library = dlopen(kPluginPath, RTLD_NOW);
  return *static_cast<const nccl::NetVtable<kVersion>*>(
      dlsym(library, absl::StrCat("ncclNetPlugin_v", kVersion).c_str()));
}

template <int kVersion>
void CheckProperties() {
  SCOPED_TRACE(kVersion);
  const nccl::NetVtable<kVersion>& table = VtableOf<kVersion>();
  EXPECT_STREQ(table.name, "Weft");
  EXPECT_NE(table.regMrDmaBuf, nullptr);
  // NCCL passes the struct uninitialised, and the plugin must not write beyond its end.
  struct {
    nccl::Properties<kVersion> properties;
    uint64_t after;
  } memory;
  std::memset(static_cast<void*>(&memory), 0xff, sizeof(memory));
  Must(table.getProperties(0, &memory.properties));
  const auto& properties = memory.properties;
  EXPECT_EQ(memory.after, UINT64_MAX);
  EXPECT_STREQ(properties.name, "lo");
  EXPECT_EQ(properties.pciPath, nullptr);
  EXPECT_EQ(properties.ptrSupport, nccl::kPtrHost);
  EXPECT_GT(properties.speed, 0);
  EXPECT_EQ(properties.latency, 12.5);
  EXPECT_GE(properties.maxComms, 65536);
  EXPECT_EQ(properties.maxRecvs, 8);
  if constexpr (kVersion >= 7) {
    EXPECT_EQ(properties.netDeviceType, nccl::DeviceType::kHost);
  }
  if constexpr (kVersion >= 8) {
    EXPECT_EQ(properties.regIsGlobal, 0);
  }
  if constexpr (kVersion >= 9) {
    EXPECT_EQ(properties.forceFlush, 0);
    EXPECT_EQ(properties.vProps.ndevs, 1);
    EXPECT_EQ(properties.vProps.devs[0], 0);
    EXPECT_EQ(properties.maxP2pBytes, 1024 * kMiB);
  }
  if constexpr (kVersion >= 12) {
    EXPECT_TRUE(properties.railId == -1 && properties.planeId == -1);
  }
  if constexpr (kVersion < 12) CheckProperties<kVersion + 1>();
}

TEST(Tables, EachVersionFillsItsOwnLayoutOfTheProperties) {
  RunInChild([] {
    const ScopedEnv latency("OFI_NCCL_NET_LATENCY", "12.5");
    TestRank rank;
    CheckProperties<6>();
  });
}

TEST(Tables, HostMemoryNeedsNoFlushAndAGroupHasItsLimits) {
  RunInChild([] {
    TestRank rank;
    const Connection connection(rank, rank, kKiB);
    void* comm = connection.receiver->comm();
    std::array<void*, 2> data = {connection.receiver->bytes().data()};
    std::array<void*, 2> memory = {connection.receiver->mhandle()};
    std::array<int, 2> sizes = {8, 8};
    void* request = &request;
    EXPECT_EQ(VtableOf<8>().iflush(comm, 1, data.data(), sizes.data(), memory.data(), &request),
              Result::kSuccess);
    EXPECT_EQ(request, nullptr);
    for (const int count : {-1, 0, 9}) {
      EXPECT_EQ(VtableOf<8>().irecv(comm, count, data.data(), sizes.data(), sizes.data(),
                                    memory.data(), &request),
                Result::kInvalidArgument);
      EXPECT_THAT(TakeWarnings(), OneWarningWith("from one buffer to maxRecvs"));
    }
  });
}

}  // namespace
}  // namespace weft::test
