#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// NCCL's net plugin ABI, versions 6 to 12. Members have NCCL's own names, and the assertions check
// the layout against NCCL's on 64-bit Linux.

namespace weft::nccl {

enum class Result : int {
  kSuccess = 0,
  kUnhandledCudaError = 1,
  kSystemError = 2,
  kInternalError = 3,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
};

inline constexpr size_t kHandleSize = 128;

// NCCL_PTR_*: the memory type for regMr, and the bits of ptrSupport.
inline constexpr int kHostMemory = 1;
inline constexpr int kCudaMemory = 2;
inline constexpr int kDmaBufMemory = 4;

enum class LogLevel : int { kWarn = 2, kInfo = 3 };
inline constexpr unsigned long kInitSubsystem = 0x1;
inline constexpr unsigned long kNetSubsystem = 0x10;
inline constexpr unsigned long kEverySubsystem = ~0UL;

using Logger = void (*)(LogLevel level, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);
using ProfilerCallback = Result (*)(void** event, int type, void* parent, int64_t plugin_id,
                                    void* data);

struct Config {
  // Negative if it is not set.
  int traffic_class;
};
// For device offload, and for setNetAttr's traffic hints. Weft uses neither.
struct DeviceHandle;
struct Attributes;

enum class DeviceType : int { kHost = 0, kOneSidedProxy = 2 };

// A zero-size placeholder for a member that a version lacks. Each needs its own type, since two
// objects of one type may not share an address.
template <int kUnique>
struct Absent {};

template <bool kPresent, typename T, int kUnique>
using MemberIf = std::conditional_t<kPresent, T, Absent<kUnique>>;

// Declares a member that exists from `version` on, in a struct templated on kVersion.
#define WEFT_SINCE(version, ...) \
  [[no_unique_address]] MemberIf<kVersion >= (version), __VA_ARGS__, __LINE__>

template <int kVersion>
struct FusedDevices {
  int count;
  std::array<int, kVersion >= 12 ? 8 : 4> members;
};

template <int kVersion>
struct Properties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int memory_kinds;
  WEFT_SINCE(8, int) registration_is_global;
  WEFT_SINCE(9, int) force_flush;
  int megabits_per_second;
  int port;
  float latency_microseconds;
  int max_comms;
  int max_receives;
  WEFT_SINCE(7, DeviceType) device_type;
  WEFT_SINCE(7, int) device_version;
  WEFT_SINCE(9, FusedDevices<kVersion>) fused;
  WEFT_SINCE(9, size_t) max_p2p_bytes;
  WEFT_SINCE(9, size_t) max_collective_bytes;
  WEFT_SINCE(11, int) max_multi_request_size;
  WEFT_SINCE(12, int16_t) rail;
  WEFT_SINCE(12, int16_t) plane;
};

// The signatures that differ between versions, each named for the version that introduced it.
using Init6 = Result (*)(Logger);
using Init10 = Result (*)(Logger, ProfilerCallback);
using Init11 = Result (*)(void** context, uint64_t communicator, Config*, Logger, ProfilerCallback);

using Listen6 = Result (*)(int device, void* handle, void** listener);
using Listen11 = Result (*)(void* context, int device, void* handle, void** listener);

using Connect6 = Result (*)(int device, void* handle, void** comm);
using Connect7 = Result (*)(int device, void* handle, void** comm, DeviceHandle**);
using Connect10 = Result (*)(int device, Config*, void* handle, void** comm, DeviceHandle**);
using Connect11 = Result (*)(void* context, int device, void* handle, void** comm, DeviceHandle**);

using Accept6 = Result (*)(void* listener, void** comm);
using Accept7 = Result (*)(void* listener, void** comm, DeviceHandle**);

using Register6 = Result (*)(void* comm, void* data, int size, int kind, void** memory);
using Register8 = Result (*)(void* comm, void* data, size_t size, int kind, void** memory);

using Send6 = Result (*)(void* comm, void* data, int size, int tag, void* memory, void** request);
using Send9 = Result (*)(void* comm, void* data, size_t size, int tag, void* memory,
                         void** request);
using Send10 = Result (*)(void* comm, void* data, size_t size, int tag, void* memory,
                          void* profiler_handle, void** request);

using Receive6 = Result (*)(void* comm, int count, void** data, int* sizes, int* tags,
                            void** memory, void** request);
using Receive9 = Result (*)(void* comm, int count, void** data, size_t* sizes, int* tags,
                            void** memory, void** request);
using Receive10 = Result (*)(void* comm, int count, void** data, size_t* sizes, int* tags,
                             void** memory, void** profiler_handles, void** request);

template <int kVersion, int kFrom, typename New, typename Old>
using From = std::conditional_t<kVersion >= kFrom, New, Old>;

// What a plugin exports as ncclNetPlugin_v<kVersion>.
template <int kVersion>
struct Table {
  const char* name;
  From<kVersion, 11, Init11, From<kVersion, 10, Init10, Init6>> init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<kVersion>*);
  From<kVersion, 11, Listen11, Listen6> listen;
  From<kVersion, 11, Connect11,
       From<kVersion, 10, Connect10, From<kVersion, 7, Connect7, Connect6>>>
      connect;
  From<kVersion, 7, Accept7, Accept6> accept;
  From<kVersion, 8, Register8, Register6> register_memory;
  Result (*register_dma_buf)(void* comm, void* data, size_t size, int kind, uint64_t offset,
                             int descriptor, void** memory);
  Result (*deregister_memory)(void* comm, void* memory);
  From<kVersion, 10, Send10, From<kVersion, 9, Send9, Send6>> send;
  From<kVersion, 10, Receive10, From<kVersion, 9, Receive9, Receive6>> receive;
  Result (*flush)(void* comm, int count, void** data, int* sizes, void** memory, void** request);
  Result (*test)(void* request, int* done, int* sizes);
  Result (*close_send)(void* comm);
  Result (*close_receive)(void* comm);
  Result (*close_listen)(void* listener);
  WEFT_SINCE(7, Result (*)(void* comm, void* memory, void** on_device)) get_device_memory;
  WEFT_SINCE(7, Result (*)(void* comm, int count, void* request)) receive_consumed;
  WEFT_SINCE(9, Result (*)(int* device, FusedDevices<kVersion>*)) fuse_devices;
  WEFT_SINCE(11, Result (*)(void* context)) finalize;
  WEFT_SINCE(11, Result (*)(void* context, Attributes*)) set_attributes;
};

#undef WEFT_SINCE

template <int kVersion>
constexpr bool HasSizes(size_t table, size_t properties) {
  return sizeof(Table<kVersion>) == table && sizeof(Properties<kVersion>) == properties;
}
static_assert(HasSizes<6>(136, 48) && HasSizes<7>(152, 56) && HasSizes<8>(152, 64));
static_assert(HasSizes<9>(160, 104) && HasSizes<10>(160, 104));
static_assert(HasSizes<11>(176, 112) && HasSizes<12>(176, 128));

static_assert(offsetof(Table<12>, init) == 8 && offsetof(Table<12>, send) == 80);
static_assert(offsetof(Table<12>, test) == 104 && offsetof(Table<12>, close_listen) == 128);
static_assert(offsetof(Table<12>, fuse_devices) == 152 && offsetof(Table<12>, finalize) == 160);

static_assert(offsetof(Properties<6>, megabits_per_second) == 28);
static_assert(offsetof(Properties<6>, max_receives) == 44);
static_assert(offsetof(Properties<7>, device_type) == 48);
static_assert(offsetof(Properties<8>, registration_is_global) == 28);
static_assert(offsetof(Properties<8>, megabits_per_second) == 32);
static_assert(offsetof(Properties<8>, device_version) == 56);
static_assert(offsetof(Properties<9>, fused) == 64 && offsetof(Properties<9>, max_p2p_bytes) == 88);
static_assert(offsetof(Properties<11>, max_multi_request_size) == 104);
static_assert(offsetof(Properties<12>, guid) == 16 && offsetof(Properties<12>, force_flush) == 32);
static_assert(offsetof(Properties<12>, latency_microseconds) == 44);
static_assert(offsetof(Properties<12>, max_receives) == 52);
static_assert(offsetof(Properties<12>, max_p2p_bytes) == 104);
static_assert(offsetof(Properties<12>, rail) == 124 && offsetof(Properties<12>, plane) == 126);

}  // namespace weft::nccl
