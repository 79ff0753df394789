#include "tests/team/member.h"

#include <dlfcn.h>

#include <bit>
#include <cstring>
#include <utility>

#include "core/file_descriptor.h"
#include "nccl_api/convert.h"
#include "tests/cuda/control.h"

namespace weft::test {
namespace {

template <int kVersion>
std::integral_constant<int, kVersion> VersionOf(const nccl::RmaTable<kVersion>&);
template <typename Table>
constexpr int kVersionOf = decltype(VersionOf(std::declval<Table>()))::value;

// What NCCL may leave in an output before the call.
void* Leftover() { return std::bit_cast<void*>(uintptr_t{1}); }

}  // namespace

Member::Member(Edition edition)
    : table_(dlsym(dlopen(kPluginPath, RTLD_NOW | RTLD_LOCAL), edition.symbol)),
      version_(edition.version) {
  if (table_ == nullptr) Must(absl::NotFoundError(edition.symbol));
}

Member::~Member() {
  CloseGroup();
  Finalize();
}

Result Member::Init() {
  context = Leftover();
  return With([&](auto& table) { return table.init(&context, kCommunicator, &CaptureLog); });
}

int Member::Devices() const {
  int count = -1;
  Must(With([&](auto& table) { return table.devices(&count); }));
  return count;
}

nccl::Properties<12> Member::Properties(int device) const {
  nccl::Properties<12> newest{};
  Must(With([&]<typename T>(const T& table) {
    nccl::Properties<nccl::kPropertiesOfRma<kVersionOf<T>>> own{};
    const Result result = table.get_properties(device, &own);
    newest = nccl::Convert<12>(own);
    return result;
  }));
  return newest;
}

Result Member::Listen(int device) {
  return With([&](auto& table) { return table.listen(context, device, handle.data(), &listener); });
}

Result Member::Connect(std::vector<Handle> handles, int rank) {
  std::vector<void*> pointers;
  pointers.reserve(handles.size());
  for (Handle& each : handles) pointers.push_back(each.data());
  const int ranks = static_cast<int>(handles.size());
  return With([&]<typename T>(const T& table) {
    Result result{};
    // The context may be another table's.
    if constexpr (kVersionOf<T> == 12) {
      result = table.connect(Leftover(), pointers.data(), ranks, rank, 2, 0, listener, &group);
    } else {
      result = table.connect(Leftover(), pointers.data(), ranks, rank, listener, &group);
    }
    if (kVersionOf<T> < 13) lane = group;
    return result != Result::kSuccess ? result : table.close_listen(std::exchange(listener, {}));
  });
}

Result Member::CreateContext(int count, int traffic_class) {
  return With([&]<typename T>(const T& table) {
    nccl::DeviceHandle* unused = nullptr;
    if constexpr (kVersionOf<T> == 11) {
      return table.create_context(group, 0, 0, &lane, &unused);
    } else if constexpr (kVersionOf<T> == 12) {
      return table.create_context(group, 0, 0, count, &lane, &unused);
    } else if constexpr (kVersionOf<T> == 13) {
      nccl::ContextConfig13 config{.contexts = count, .traffic_class = traffic_class};
      return table.create_context(group, &config, &lane, nullptr);
    } else {
      nccl::ContextConfig14 config{count, traffic_class, 1};
      return table.create_context(group, &config, &lane);
    }
  });
}

Result Member::Register(void* data, size_t size, int kind, int descriptor, uint64_t flags,
                        void** window) {
  return With([&]<typename T>(const T& table) {
    const auto call = [&](auto... outputs) {
      return descriptor == -1 ? table.register_memory(group, data, size, kind, flags, outputs...)
                              : table.register_dma_buf(group, data, size, kind, 0, descriptor,
                                                       flags, outputs...);
    };
    if constexpr (kVersionOf<T> == 14) {
      return call(window);
    } else {
      // Kernels keep 63 bits of this handle, and NCCL passes those back as a window.
      void* for_kernels = Leftover();
      const Result result = call(window, &for_kernels);
      EXPECT_EQ(std::bit_cast<uintptr_t>(for_kernels) << 1 >> 1, std::bit_cast<uintptr_t>(*window));
      return result;
    }
  });
}

Result Member::Register(const Block& block, size_t size, uint64_t flags, void** window) {
  const int kind = block.memory() == Memory::kHost ? nccl::kHostMemory : nccl::kCudaMemory;
  const FileDescriptor dma_buf(
      block.memory() == Memory::kDmaBuf ? cuda::Driver().Export(block.address()) : -1);
  return Register(block.address(), size, kind, dma_buf.get(), flags, window);
}

Result Member::Deregister(void* window) const {
  return With([&](auto& table) { return table.deregister_memory(group, window); });
}

void Member::CloseGroup() {
  if (group == nullptr) return;
  void* created = version_ >= 13 ? lane : nullptr;
  EXPECT_EQ(With([&](auto& table) { return table.destroy_context(created); }), Result::kSuccess);
  EXPECT_EQ(With([&](auto& table) { return table.close_group(group); }), Result::kSuccess);
  group = lane = nullptr;
}

void Member::Finalize() {
  EXPECT_EQ(With([&](auto& table) { return table.finalize(std::exchange(context, {})); }),
            Result::kSuccess);
}

Result Member::TryPut(const Move& move, void** request) const {
  return With([&]<typename T>(const T& table) {
    const auto call = [&](auto function, auto... last) {
      if constexpr (kVersionOf<T> >= 13) {
        return function(lane, move.index, move.from.offset, move.from.window, move.size,
                        move.to.offset, move.to.window, move.rank, last..., request);
      } else if constexpr (kVersionOf<T> == 12) {
        return function(group, move.from.offset, move.from.window, move.size, move.to.offset,
                        move.to.window, move.rank, last..., move.index, request);
      } else {
        return function(group, move.from.offset, move.from.window, move.size, move.to.offset,
                        move.to.window, move.rank, last..., request);
      }
    };
    if (!move.signal) return call(table.put);
    const Signal& signal = *move.signal;
    const Spot word = signal.word;
    if constexpr (kVersionOf<T> == 14) {
      return call(table.put_signal, word.offset, word.window, signal.value, signal.operation,
                  signal.strong);
    } else {
      return call(table.put_signal, word.offset, word.window, signal.value, signal.operation);
    }
  });
}

Result Member::TryGet(const Move& move, void** request) const {
  return With([&]<typename T>(const T& table) {
    if constexpr (kVersionOf<T> >= 13) {
      return table.get(lane, move.index, move.from.offset, move.from.window, move.size,
                       move.to.offset, move.to.window, move.rank, request);
    }
    return Result::kInvalidUsage;
  });
}

void* Member::Put(const Move& move) const {
  void* request = nullptr;
  Must(TryPut(move, &request));
  EXPECT_NE(request, nullptr);
  return request;
}

void* Member::Get(const Move& move) const {
  void* request = nullptr;
  Must(TryGet(move, &request));
  EXPECT_NE(request, nullptr);
  return request;
}

void* Member::Flush() const {
  void* request = Leftover();
  Must(With([&]<typename T>(const T& table) {
    if constexpr (kVersionOf<T> >= 13) return table.flush(lane, 0, nullptr, 0, &request);
    return Result::kInvalidUsage;
  }));
  return request;
}

Result Member::Test(void* request, bool& done) const {
  int flag = -1;
  const Result result = With([&](auto& table) { return table.test(group, request, &flag); });
  if (flag != 0 && flag != 1) ADD_FAILURE() << "done is " << flag;
  done = flag == 1;
  return result;
}

Result Member::Await(void* request) const {
  Result result{};
  bool done = false;
  Eventually([&] { return (result = Test(request, done)) != Result::kSuccess || done; });
  EXPECT_EQ(done, result == Result::kSuccess);
  return result;
}

void Member::Progress() const {
  Must(With([&](auto& table) { return table.progress(lane); }));
}

bool Member::HasFailed() const {
  bool failed = true;
  Must(With([&](auto& table) { return table.query_last_error(lane, &failed); }));
  return failed;
}

}  // namespace weft::test
