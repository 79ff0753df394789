#include "cli/driver/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "nccl_api/convert.h"

namespace weft::driver {
namespace {

using Library = std::unique_ptr<void, decltype([](void* library) { dlclose(library); })>;

template <typename T, typename Member>
absl::InlinedVector<T, 8> Column(std::span<const Plugin::Buffer> group, Member member) {
  absl::InlinedVector<T, 8> entries;
  for (const Plugin::Buffer& buffer : group) entries.push_back(static_cast<T>(buffer.*member));
  return entries;
}

template <int kVersion>
class VersionedPlugin final : public Plugin {
 public:
  VersionedPlugin(Library library, const void* table)
      : library_(std::move(library)), table_(*static_cast<const nccl::Table<kVersion>*>(table)) {}

  int version() const override { return kVersion; }
  const char* name() const override { return table_.name; }

  std::vector<const char*> MissingCalls() const override {
    std::vector<const char*> missing;
    const auto need = [&missing](const char* call, bool present) {
      if (!present) missing.push_back(call);
    };
    need("init", table_.init != nullptr);
    need("devices", table_.devices != nullptr);
    need("getProperties", table_.get_properties != nullptr);
    need("listen", table_.listen != nullptr);
    need("connect", table_.connect != nullptr);
    need("accept", table_.accept != nullptr);
    need("regMr", table_.register_memory != nullptr);
    need("deregMr", table_.deregister_memory != nullptr);
    need("isend", table_.send != nullptr);
    need("irecv", table_.receive != nullptr);
    need("test", table_.test != nullptr);
    need("closeSend", table_.close_send != nullptr);
    need("closeRecv", table_.close_receive != nullptr);
    need("closeListen", table_.close_listen != nullptr);
    if constexpr (kVersion >= 11) need("finalize", table_.finalize != nullptr);
    return missing;
  }

  void SetTrafficClass(int traffic_class) override { config_.traffic_class = traffic_class; }

  Result Init(nccl::Logger logger) override {
    if constexpr (kVersion >= 11) {
      return table_.init(&context_, 1, &config_, logger, nullptr);
    } else if constexpr (kVersion == 10) {
      return table_.init(logger, nullptr);
    } else {
      return table_.init(logger);
    }
  }

  Result Finalize() override {
    if constexpr (kVersion >= 11) return table_.finalize(context_);
    return Result::kSuccess;
  }

  Result Devices(int* count) override { return table_.devices(count); }

  Result GetProperties(int device, nccl::Properties<kNewestVersion>* properties) override {
    nccl::Properties<kVersion> own{};
    const Result result = table_.get_properties(device, &own);
    *properties = nccl::Convert<kNewestVersion>(own);
    return result;
  }

  Result GetPropertiesOverDirt(int device, nccl::Properties<kNewestVersion>* properties,
                               bool* overran) override {
    struct {
      nccl::Properties<kVersion> own;
      std::array<unsigned char, 256> after;
    } memory;
    std::memset(static_cast<void*>(&memory), kDirt, sizeof(memory));
    const Result result = table_.get_properties(device, &memory.own);
    *properties = nccl::Convert<kNewestVersion>(memory.own);
    *overran = std::ranges::count(memory.after, kDirt) != std::ssize(memory.after);
    return result;
  }

  Result Fuse(std::span<const int> members, int* device) override {
    if constexpr (kVersion >= 9) {
      nccl::FusedDevices<kVersion> fused{.count = static_cast<int>(members.size())};
      if (table_.fuse_devices != nullptr && members.size() <= fused.members.size()) {
        std::ranges::copy(members, fused.members.begin());
        return table_.fuse_devices(device, &fused);
      }
    }
    return Result::kInvalidUsage;
  }

  Result Listen(int device, void* handle, void** listener) override {
    if constexpr (kVersion >= 11) {
      return table_.listen(context_, device, handle, listener);
    } else {
      return table_.listen(device, handle, listener);
    }
  }

  Result Connect(int device, void* handle, void** comm) override {
    [[maybe_unused]] nccl::DeviceHandle* on_device = nullptr;
    if constexpr (kVersion >= 11) {
      return table_.connect(context_, device, handle, comm, &on_device);
    } else if constexpr (kVersion == 10) {
      return table_.connect(device, &config_, handle, comm, &on_device);
    } else if constexpr (kVersion >= 7) {
      return table_.connect(device, handle, comm, &on_device);
    } else {
      return table_.connect(device, handle, comm);
    }
  }

  Result Accept(void* listener, void** comm) override {
    if constexpr (kVersion >= 7) {
      nccl::DeviceHandle* on_device = nullptr;
      return table_.accept(listener, comm, &on_device);
    } else {
      return table_.accept(listener, comm);
    }
  }

  Result Register(void* comm, void* data, size_t size, int kind, void** memory) override {
    return table_.register_memory(comm, data, static_cast<SizeFrom<8>>(size), kind, memory);
  }

  Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset, int descriptor,
                        void** memory) override {
    if (table_.register_dma_buf == nullptr) return Result::kInvalidUsage;
    return table_.register_dma_buf(comm, data, size, nccl::kCudaMemory, offset, descriptor, memory);
  }

  Result Deregister(void* comm, void* memory) override {
    return table_.deregister_memory(comm, memory);
  }

  Result Send(void* comm, void* data, size_t size, void* memory, void** request, int tag) override {
    if constexpr (kVersion >= 10) {
      return table_.send(comm, data, size, tag, memory, nullptr, request);
    } else {
      return table_.send(comm, data, static_cast<SizeFrom<9>>(size), tag, memory, request);
    }
  }

  Result Receive(void* comm, void* data, size_t size, void* memory, void** request,
                 int tag) override {
    auto sizes = static_cast<SizeFrom<9>>(size);
    void* profiler_handle = nullptr;
    return CallReceive(comm, 1, &data, &sizes, &tag, &memory, &profiler_handle, request);
  }

  Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) override {
    absl::InlinedVector<void*, 8> profiler_handles(group.size());
    return CallReceive(
        comm, static_cast<int>(group.size()), Column<void*>(group, &Buffer::data).data(),
        Column<SizeFrom<9>>(group, &Buffer::size).data(), Column<int>(group, &Buffer::tag).data(),
        Column<void*>(group, &Buffer::memory).data(), profiler_handles.data(), request);
  }

  Result Flush(void* comm, std::span<const Buffer> group, void** request) override {
    return table_.flush(comm, static_cast<int>(group.size()),
                        Column<void*>(group, &Buffer::data).data(),
                        Column<int>(group, &Buffer::size).data(),
                        Column<void*>(group, &Buffer::memory).data(), request);
  }

  Result Test(void* request, int* done, int* sizes) override {
    return table_.test(request, done, sizes);
  }

  Result Consumed(void* comm, int count, void* request) override {
    if constexpr (kVersion >= 7) {
      if (table_.receive_consumed != nullptr) return table_.receive_consumed(comm, count, request);
    }
    return Result::kSuccess;
  }

  Result CloseSend(void* comm) override { return table_.close_send(comm); }
  Result CloseReceive(void* comm) override { return table_.close_receive(comm); }
  Result CloseListen(void* listener) override { return table_.close_listen(listener); }

 private:
  template <int kWidened>
  using SizeFrom = nccl::From<kVersion, kWidened, size_t, int>;

  Result CallReceive(void* comm, int count, void** data, SizeFrom<9>* sizes, int* tags,
                     void** memory, [[maybe_unused]] void** profiler_handles, void** request) {
    if constexpr (kVersion >= 10) {
      return table_.receive(comm, count, data, sizes, tags, memory, profiler_handles, request);
    } else {
      return table_.receive(comm, count, data, sizes, tags, memory, request);
    }
  }

  const Library library_;
  const nccl::Table<kVersion>& table_;
  nccl::Config config_{.traffic_class = -1};
  void* context_ = nullptr;
};

template <int kVersion>
std::unique_ptr<Plugin> Bind(Library library, int newest_version) {
  const void* table = dlsym(library.get(), absl::StrCat("ncclNetPlugin_v", kVersion).c_str());
  if (table != nullptr && kVersion <= newest_version) {
    return std::make_unique<VersionedPlugin<kVersion>>(std::move(library), table);
  }
  if constexpr (kVersion > Plugin::kOldestVersion) {
    return Bind<kVersion - 1>(std::move(library), newest_version);
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Plugin>> Plugin::Load(const std::string& path, int newest_version) {
  Library library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (library == nullptr) {
    return absl::NotFoundError(dlerror());  // NOLINT(concurrency-mt-unsafe): per thread
  }
  if (auto plugin = Bind<kNewestVersion>(std::move(library), newest_version)) return plugin;
  return absl::NotFoundError(absl::StrCat(path, " exports none of ncclNetPlugin_v", kOldestVersion,
                                          " to _v", newest_version));
}

absl::Status FailureOf(const char* call, nccl::Result result) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"ncclSuccess", "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError",
       "ncclInvalidArgument", "ncclInvalidUsage", "ncclRemoteError"});
  const auto code = static_cast<size_t>(result);
  if (code < kNames.size()) return absl::UnknownError(absl::StrCat(call, " gave ", kNames[code]));
  return absl::UnknownError(absl::StrCat(call, " gave NCCL's code ", static_cast<int>(result)));
}

}  // namespace weft::driver
