// Compares our copies of NCCL's structures and constants with the debug info of NCCL's releases.

#include <gmock/gmock.h>

#include <cstddef>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/str_split.h"
#include "nccl_api/rma_abi.h"
#include "tests/nccl/debug_info.h"

namespace weft::test {
namespace {

template <typename T>
std::string ShapeOf();

template <typename Returned, typename... Parameters>
std::string ShapeOfFunction(Returned (*)(Parameters...)) {
  std::string list;
  ((list += (list.empty() ? "" : ",") + ShapeOf<Parameters>()), ...);
  return "(" + list + ")";
}

template <typename Returned, typename... Parameters>
std::string ShapeOfFunction(Returned (*)(Parameters..., ...)) {
  return ShapeOfFunction(static_cast<Returned (*)(Parameters...)>(nullptr));
}

template <typename T>
std::string ShapeOf() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>) {
    return std::to_string(sizeof(T));
  } else if constexpr (std::is_function_v<Target>) {
    return ShapeOfFunction(T{});
  } else if constexpr (std::is_scalar_v<Target>) {
    return "*" + ShapeOf<Target>();
  } else {
    return "*";
  }
}

// Returns "" for a member that the version lacks.
template <typename T>
std::string MemberLine(const std::string& name, size_t offset) {
  return std::is_empty_v<T> ? "" : name + " " + std::to_string(offset) + " " + ShapeOf<T>();
}

template <typename S>
Layout MakeLayout(Layout members) {
  std::erase(members, "");
  members.insert(members.begin(), std::to_string(sizeof(S)));
  return members;
}

#define MEMBER(name) MemberLine<decltype(S::name)>(#name, offsetof(S, name))

template <int kVersion>
Layout NetLayout() {
  using S = nccl::NetVtable<kVersion>;
  return MakeLayout<S>(
      {MEMBER(name),        MEMBER(init),        MEMBER(devices),       MEMBER(getProperties),
       MEMBER(listen),      MEMBER(connect),     MEMBER(accept),        MEMBER(regMr),
       MEMBER(regMrDmaBuf), MEMBER(deregMr),     MEMBER(isend),         MEMBER(irecv),
       MEMBER(iflush),      MEMBER(test),        MEMBER(closeSend),     MEMBER(closeRecv),
       MEMBER(closeListen), MEMBER(getDeviceMr), MEMBER(irecvConsumed), MEMBER(makeVDevice),
       MEMBER(finalize),    MEMBER(setNetAttr)});
}

template <int kVersion>
Layout PropertiesLayout() {
  using S = nccl::Properties<kVersion>;
  return MakeLayout<S>({MEMBER(name), MEMBER(pciPath), MEMBER(guid), MEMBER(ptrSupport),
                        MEMBER(regIsGlobal), MEMBER(forceFlush), MEMBER(speed), MEMBER(port),
                        MEMBER(latency), MEMBER(maxComms), MEMBER(maxRecvs), MEMBER(netDeviceType),
                        MEMBER(netDeviceVersion), MEMBER(vProps), MEMBER(maxP2pBytes),
                        MEMBER(maxCollBytes), MEMBER(maxMultiRequestSize), MEMBER(railId),
                        MEMBER(planeId)});
}

template <int kVersion>
Layout VDeviceLayout() {
  using S = nccl::VDeviceProps<kVersion>;
  return MakeLayout<S>({MEMBER(ndevs), MEMBER(devs)});
}

Layout CommConfigLayout() {
  using S = nccl::NetCommConfig;
  return MakeLayout<S>({MEMBER(trafficClass)});
}

template <int kVersion>
Layout RmaLayout() {
  using S = nccl::RmaVtable<kVersion>;
  return MakeLayout<S>(
      {MEMBER(name),           MEMBER(init),       MEMBER(devices),        MEMBER(getProperties),
       MEMBER(listen),         MEMBER(connect),    MEMBER(createContext),  MEMBER(regMrSym),
       MEMBER(regMrSymDmaBuf), MEMBER(deregMrSym), MEMBER(destroyContext), MEMBER(closeColl),
       MEMBER(closeListen),    MEMBER(iput),       MEMBER(iputSignal),     MEMBER(iget),
       MEMBER(iflush),         MEMBER(test),       MEMBER(ginProgress),    MEMBER(rmaProgress),
       MEMBER(queryLastError), MEMBER(finalize)});
}

Layout GinConfigLayout() {
  using S = nccl::GinConfig13;
  return MakeLayout<S>({MEMBER(nSignals), MEMBER(nCounters), MEMBER(nContexts), MEMBER(queueDepth),
                        MEMBER(trafficClass)});
}

Layout RmaConfigLayout() {
  using S = nccl::RmaConfig14;
  return MakeLayout<S>({MEMBER(nContexts), MEMBER(trafficClass), MEMBER(rankStride)});
}

template <int kVersion>
Layout EnvLayout() {
  using S = nccl::EnvVtable<kVersion>;
  return MakeLayout<S>({MEMBER(name), MEMBER(init), MEMBER(finalize), MEMBER(getEnv)});
}

#undef MEMBER

// Keyed by NCCL's name for the type.
std::map<std::string, Layout> OurLayouts() {
  return {
      {"ncclNet_v6_t", NetLayout<6>()},
      {"ncclNet_v7_t", NetLayout<7>()},
      {"ncclNet_v8_t", NetLayout<8>()},
      {"ncclNet_v9_t", NetLayout<9>()},
      {"ncclNet_v10_t", NetLayout<10>()},
      {"ncclNet_v11_t", NetLayout<11>()},
      {"ncclNet_v12_t", NetLayout<12>()},
      {"ncclNetProperties_v6_t", PropertiesLayout<6>()},
      {"ncclNetProperties_v7_t", PropertiesLayout<7>()},
      {"ncclNetProperties_v8_t", PropertiesLayout<8>()},
      {"ncclNetProperties_v9_t", PropertiesLayout<9>()},
      {"ncclNetProperties_v10_t", PropertiesLayout<10>()},
      {"ncclNetProperties_v11_t", PropertiesLayout<11>()},
      {"ncclNetProperties_v12_t", PropertiesLayout<12>()},
      {"ncclNetVDeviceProps_v9_t", VDeviceLayout<9>()},
      {"ncclNetVDeviceProps_v10_t", VDeviceLayout<10>()},
      {"ncclNetVDeviceProps_v11_t", VDeviceLayout<11>()},
      {"ncclNetVDeviceProps_v12_t", VDeviceLayout<12>()},
      {"ncclNetCommConfig_v10_t", CommConfigLayout()},
      {"ncclNetCommConfig_v11_t", CommConfigLayout()},
      {"ncclNetCommConfig_v12_t", CommConfigLayout()},
      {"ncclGin_v11_t", RmaLayout<11>()},
      {"ncclGin_v13_t", RmaLayout<13>()},
      {"ncclRma_v13_t", RmaLayout<13>()},
      {"ncclRma_v14_t", RmaLayout<14>()},
      {"ncclGinConfig_v13_t", GinConfigLayout()},
      {"ncclRmaConfig_v14_t", RmaConfigLayout()},
      {"ncclEnv_v1_t", EnvLayout<1>()},
      {"ncclEnv_v2_t", EnvLayout<2>()},
  };
}

std::map<std::string, uint64_t> OurEnumerators() {
  const auto value = [](auto enumerator) { return static_cast<uint64_t>(enumerator); };
  return {
      {"ncclSuccess", value(nccl::Result::kSuccess)},
      {"ncclUnhandledCudaError", value(nccl::Result::kUnhandledCudaError)},
      {"ncclSystemError", value(nccl::Result::kSystemError)},
      {"ncclInternalError", value(nccl::Result::kInternalError)},
      {"ncclInvalidArgument", value(nccl::Result::kInvalidArgument)},
      {"ncclInvalidUsage", value(nccl::Result::kInvalidUsage)},
      {"ncclRemoteError", value(nccl::Result::kRemoteError)},
      {"NCCL_LOG_WARN", value(nccl::LogLevel::kWarn)},
      {"NCCL_LOG_INFO", value(nccl::LogLevel::kInfo)},
      {"NCCL_INIT", nccl::kInitSubsystem},
      {"NCCL_NET", nccl::kNetSubsystem},
      {"NCCL_NET_DEVICE_HOST", value(nccl::DeviceType::kHost)},
      {"NCCL_NET_DEVICE_GIN_PROXY", value(nccl::DeviceType::kGinProxy)},
  };
}

// Debug info has no macros, so these values are from the source of NCCL 2.30.7.
static_assert(nccl::kHandleSize == 128, "NCCL_NET_HANDLE_MAXSIZE");
static_assert(nccl::kPtrHost == 1 && nccl::kPtrCuda == 2 && nccl::kPtrDmaBuf == 4, "NCCL_PTR_*");
static_assert(nccl::kMrFlagForceSo == 1, "NCCL_NET_MR_FLAG_FORCE_SO");
static_assert(nccl::SignalOp::kIncrement == nccl::SignalOp{1}, "NCCL_NET_SIGNAL_OP_INC");
static_assert(nccl::SignalOp::kAdd == nccl::SignalOp{2}, "NCCL_NET_SIGNAL_OP_ADD");

// A release has only some versions of the ABI, but each of our names must be in some release.
TEST(NcclAbi, AgreesWithEveryRelease) {
  const char* readelf = std::getenv("READELF");
  const char* libraries = std::getenv("NCCL_LIBRARIES");
  ASSERT_TRUE(readelf != nullptr && libraries != nullptr);
  std::set<std::string> compared;
  const auto compare = [&compared](const std::string& name, const auto& ours, const auto& theirs) {
    if (!theirs) return;
    EXPECT_EQ(ours, *theirs) << name;
    compared.insert(name);
  };
  for (const std::string& library : std::vector<std::string>(absl::StrSplit(libraries, ':'))) {
    SCOPED_TRACE(library);
    const DebugInfo info(readelf, library);
    ASSERT_TRUE(info.LayoutOf("ncclNet_v6_t").has_value()) << "the release has no debug info";
    for (const auto& [name, ours] : OurLayouts()) compare(name, ours, info.LayoutOf(name));
    for (const auto& [name, ours] : OurEnumerators()) compare(name, ours, info.ValueOf(name));
  }
  for (const auto& [name, ours] : OurLayouts()) EXPECT_TRUE(compared.contains(name)) << name;
  for (const auto& [name, ours] : OurEnumerators()) EXPECT_TRUE(compared.contains(name)) << name;
}

// Only NCCL 2.29.7 to 2.30.4 have this version, and none of them is pinned. The layout is that of
// ncclGin_v12_t, compiled from the source of 2.29.7.
TEST(NcclAbi, AgreesWithGinVersion12) {
  const Layout published = {
      "152",
      "name 0 *1",
      "init 8 (**,8,(4,8,*1,4,*1))",
      "devices 16 (*4)",
      "getProperties 24 (4,*)",
      "listen 32 (*,4,*,**)",
      "connect 40 (*,**,4,4,4,4,*,**)",
      "createContext 48 (*,4,4,4,**,**)",
      "regMrSym 56 (*,*,8,4,8,**,**)",
      "regMrSymDmaBuf 64 (*,*,8,4,8,4,8,**,**)",
      "deregMrSym 72 (*,*)",
      "destroyContext 80 (*)",
      "closeColl 88 (*)",
      "closeListen 96 (*)",
      "iput 104 (*,8,*,8,8,*,4,4,**)",
      "iputSignal 112 (*,8,*,8,8,*,4,8,*,8,4,4,**)",
      "test 120 (*,*,*4)",
      "ginProgress 128 (*)",
      "queryLastError 136 (*,*1)",
      "finalize 144 (*)",
  };
  EXPECT_EQ(RmaLayout<12>(), published);
}

}  // namespace
}  // namespace weft::test
