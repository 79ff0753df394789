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
absl::InlinedVector<T, 8> CollectField(std::span<const Plugin::Buffer> group, Member member) {
  absl::InlinedVector<T, 8> entries;
  for (const Plugin::Buffer& buffer : group) entries.push_back(static_cast<T>(buffer.*member));
  return entries;
}

template <int kVersion>
class VersionedPlugin final : public Plugin {
 public:
  VersionedPlugin(Library library, const void* vtable)
      : library_(std::move(library)),
        vtable_(*static_cast<const nccl::NetVtable<kVersion>*>(vtable)) {}

  int version() const override { return kVersion; }
  const char* name() const override { return vtable_.name; }

  std::vector<const char*> MissingFunctions() const override {
    std::vector<const char*> missing;
    const auto require = [&missing](const char* call, bool present) {
      if (!present) missing.push_back(call);
    };
    require("init", vtable_.init != nullptr);
    require("devices", vtable_.devices != nullptr);
    require("getProperties", vtable_.getProperties != nullptr);
    require("listen", vtable_.listen != nullptr);
    require("connect", vtable_.connect != nullptr);
    require("accept", vtable_.accept != nullptr);
    require("regMr", vtable_.regMr != nullptr);
    require("deregMr", vtable_.deregMr != nullptr);
    require("isend", vtable_.isend != nullptr);
    require("irecv", vtable_.irecv != nullptr);
    require("test", vtable_.test != nullptr);
    require("closeSend", vtable_.closeSend != nullptr);
    require("closeRecv", vtable_.closeRecv != nullptr);
    require("closeListen", vtable_.closeListen != nullptr);
    if constexpr (kVersion >= 11) require("finalize", vtable_.finalize != nullptr);
    return missing;
  }

  void SetTrafficClass(int traffic_class) override { config_.trafficClass = traffic_class; }

  Result Init(nccl::Logger logger) override {
    if constexpr (kVersion >= 11) {
      return vtable_.init(&context_, 1, &config_, logger, nullptr);
    } else if constexpr (kVersion == 10) {
      return vtable_.init(logger, nullptr);
    } else {
      return vtable_.init(logger);
    }
  }

  Result Finalize() override {
    if constexpr (kVersion >= 11) return vtable_.finalize(context_);
    return Result::kSuccess;
  }

  Result Devices(int* count) override { return vtable_.devices(count); }

  Result GetProperties(int device, nccl::Properties<kMaxVersion>* properties) override {
    nccl::Properties<kVersion> own{};
    const Result result = vtable_.getProperties(device, &own);
    *properties = nccl::Convert<kMaxVersion>(own);
    return result;
  }

  Result GetPropertiesPoisoned(int device, nccl::Properties<kMaxVersion>* properties,
                               bool* overran) override {
    struct {
      nccl::Properties<kVersion> own;
      std::array<unsigned char, 256> after;
    } poisoned;
    std::memset(static_cast<void*>(&poisoned), kPoison, sizeof(poisoned));
    const Result result = vtable_.getProperties(device, &poisoned.own);
    *properties = nccl::Convert<kMaxVersion>(poisoned.own);
    *overran = std::ranges::count(poisoned.after, kPoison) != std::ssize(poisoned.after);
    return result;
  }

  Result Fuse(std::span<const int> members, int* device) override {
    if constexpr (kVersion >= 9) {
      nccl::VDeviceProps<kVersion> fused{.ndevs = static_cast<int>(members.size())};
      if (vtable_.makeVDevice != nullptr && members.size() <= fused.devs.size()) {
        std::ranges::copy(members, fused.devs.begin());
        return vtable_.makeVDevice(device, &fused);
      }
    }
    return Result::kInvalidUsage;
  }

  Result Listen(int device, void* handle, void** listener) override {
    if constexpr (kVersion >= 11) {
      return vtable_.listen(context_, device, handle, listener);
    } else {
      return vtable_.listen(device, handle, listener);
    }
  }

  Result Connect(int device, void* handle, void** comm) override {
    [[maybe_unused]] nccl::DeviceHandle* on_device = nullptr;
    if constexpr (kVersion >= 11) {
      return vtable_.connect(context_, device, handle, comm, &on_device);
    } else if constexpr (kVersion == 10) {
      return vtable_.connect(device, &config_, handle, comm, &on_device);
    } else if constexpr (kVersion >= 7) {
      return vtable_.connect(device, handle, comm, &on_device);
    } else {
      return vtable_.connect(device, handle, comm);
    }
  }

  Result Accept(void* listener, void** comm) override {
    if constexpr (kVersion >= 7) {
      nccl::DeviceHandle* on_device = nullptr;
      return vtable_.accept(listener, comm, &on_device);
    } else {
      return vtable_.accept(listener, comm);
    }
  }

  Result Register(void* comm, void* data, size_t size, int kind, void** mhandle) override {
    return vtable_.regMr(comm, data, static_cast<SizeTypeSince<8>>(size), kind, mhandle);
  }

  Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset, int descriptor,
                        void** mhandle) override {
    if (vtable_.regMrDmaBuf == nullptr) return Result::kInvalidUsage;
    return vtable_.regMrDmaBuf(comm, data, size, nccl::kPtrCuda, offset, descriptor, mhandle);
  }

  Result Deregister(void* comm, void* mhandle) override { return vtable_.deregMr(comm, mhandle); }

  Result Send(void* comm, void* data, size_t size, void* mhandle, void** request,
              int tag) override {
    if constexpr (kVersion >= 10) {
      return vtable_.isend(comm, data, size, tag, mhandle, nullptr, request);
    } else {
      return vtable_.isend(comm, data, static_cast<SizeTypeSince<9>>(size), tag, mhandle, request);
    }
  }

  Result Receive(void* comm, void* data, size_t size, void* mhandle, void** request,
                 int tag) override {
    auto sizes = static_cast<SizeTypeSince<9>>(size);
    void* profiler_handle = nullptr;
    return CallReceive(comm, 1, &data, &sizes, &tag, &mhandle, &profiler_handle, request);
  }

  Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) override {
    absl::InlinedVector<void*, 8> profiler_handles(group.size());
    return CallReceive(
        comm, static_cast<int>(group.size()), CollectField<void*>(group, &Buffer::data).data(),
        CollectField<SizeTypeSince<9>>(group, &Buffer::size).data(),
        CollectField<int>(group, &Buffer::tag).data(),
        CollectField<void*>(group, &Buffer::mhandle).data(), profiler_handles.data(), request);
  }

  Result Flush(void* comm, std::span<const Buffer> group, void** request) override {
    return vtable_.iflush(comm, static_cast<int>(group.size()),
                          CollectField<void*>(group, &Buffer::data).data(),
                          CollectField<int>(group, &Buffer::size).data(),
                          CollectField<void*>(group, &Buffer::mhandle).data(), request);
  }

  Result Test(void* request, int* done, int* sizes) override {
    return vtable_.test(request, done, sizes);
  }

  Result ReceiveConsumed(void* comm, int count, void* request) override {
    if constexpr (kVersion >= 7) {
      if (vtable_.irecvConsumed != nullptr) return vtable_.irecvConsumed(comm, count, request);
    }
    return Result::kSuccess;
  }

  Result CloseSend(void* comm) override { return vtable_.closeSend(comm); }
  Result CloseReceive(void* comm) override { return vtable_.closeRecv(comm); }
  Result CloseListen(void* listener) override { return vtable_.closeListen(listener); }

 private:
  template <int kWidened>
  using SizeTypeSince = nccl::Since<kVersion, kWidened, size_t, int>;

  Result CallReceive(void* comm, int count, void** data, SizeTypeSince<9>* sizes, int* tags,
                     void** mhandle, [[maybe_unused]] void** profiler_handles, void** request) {
    if constexpr (kVersion >= 10) {
      return vtable_.irecv(comm, count, data, sizes, tags, mhandle, profiler_handles, request);
    } else {
      return vtable_.irecv(comm, count, data, sizes, tags, mhandle, request);
    }
  }

  const Library library_;
  const nccl::NetVtable<kVersion>& vtable_;
  nccl::NetCommConfig config_{.trafficClass = -1};
  void* context_ = nullptr;
};

template <int kVersion>
std::unique_ptr<Plugin> BindNewestVersion(Library library, int max_version) {
  const void* vtable = dlsym(library.get(), absl::StrCat("ncclNetPlugin_v", kVersion).c_str());
  if (vtable != nullptr && kVersion <= max_version) {
    return std::make_unique<VersionedPlugin<kVersion>>(std::move(library), vtable);
  }
  if constexpr (kVersion > Plugin::kMinVersion) {
    return BindNewestVersion<kVersion - 1>(std::move(library), max_version);
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Plugin>> Plugin::Load(const std::string& path, int max_version) {
  Library library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (library == nullptr) {
    return absl::NotFoundError(dlerror());  // NOLINT(concurrency-mt-unsafe): per thread
  }
  if (auto plugin = BindNewestVersion<kMaxVersion>(std::move(library), max_version)) return plugin;
  return absl::NotFoundError(
      absl::StrCat(path, " exports none of ncclNetPlugin_v", kMinVersion, " to _v", max_version));
}

absl::Status ErrorFromResult(const char* call, nccl::Result result) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"ncclSuccess", "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError",
       "ncclInvalidArgument", "ncclInvalidUsage", "ncclRemoteError"});
  const auto code = static_cast<size_t>(result);
  if (code < kNames.size())
    return absl::UnknownError(absl::StrCat(call, " returned ", kNames[code]));
  return absl::UnknownError(absl::StrCat(call, " returned NCCL's code ", static_cast<int>(result)));
}

}  // namespace weft::driver
