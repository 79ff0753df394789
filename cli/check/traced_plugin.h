#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <utility>

#include "cli/check/shared_status.h"

namespace weft::check {

// Records in shared memory, for its lifetime, which plugin call a side is in.
class ScopedCall : NonMovable {
 public:
  ScopedCall(SideStatus& side, const char* call) : side_(side) {
    // Relaxed, since stronger ordering would hide the plugin's data races from a sanitizer.
    side_.call_count.fetch_add(1, std::memory_order_relaxed);
    side_.current_call.store(call, std::memory_order_relaxed);
  }
  ~ScopedCall() { side_.current_call.store(nullptr, std::memory_order_relaxed); }

 private:
  SideStatus& side_;
};

// The per-process state that NCCL keeps for a plugin across communicators.
struct InitRefCount {
  // NCCL serializes init and finalize.
  std::mutex mutex;
  // Counts users of ABIs before v11, where only the first user calls init.
  int count = 0;
  pid_t pid = 0;
};

// Wraps a plugin to record each call in shared memory, and to apply NCCL's rules for init.
class TracedPlugin final : public Plugin {
 public:
  TracedPlugin(std::unique_ptr<Plugin> inner, SideStatus& side, InitRefCount& init_refs)
      : inner_(std::move(inner)), side_(side), init_refs_(init_refs) {}
  ~TracedPlugin() override {
    const ScopedCall call(side_, "dlclose");
    inner_.reset();
  }

  int version() const override { return inner_->version(); }
  const char* name() const override { return inner_->name(); }
  std::vector<const char*> MissingFunctions() const override { return inner_->MissingFunctions(); }
  void SetTrafficClass(int traffic_class) override { inner_->SetTrafficClass(traffic_class); }

  Result Init(nccl::Logger logger) override {
    const std::lock_guard guard(init_refs_.mutex);
    // A forked child starts afresh.
    if (std::exchange(init_refs_.pid, getpid()) != getpid()) init_refs_.count = 0;
    if (version() < 11 && init_refs_.count++ != 0) return Result::kSuccess;
    return Traced("init")->Init(logger);
  }
  Result Finalize() override {
    const std::lock_guard guard(init_refs_.mutex);
    if (version() < 11) --init_refs_.count;
    return Traced("finalize")->Finalize();
  }

  Result Devices(int* count) override { return Traced("devices")->Devices(count); }
  Result GetProperties(int device, Properties* properties) override {
    return Traced("getProperties")->GetProperties(device, properties);
  }
  Result GetPropertiesPoisoned(int device, Properties* properties, bool* overran) override {
    return Traced("getProperties")->GetPropertiesPoisoned(device, properties, overran);
  }
  Result Fuse(std::span<const int> members, int* device) override {
    return Traced("makeVDevice")->Fuse(members, device);
  }

  Result Listen(int device, void* handle, void** listener) override {
    return Traced("listen")->Listen(device, handle, listener);
  }
  Result Connect(int device, void* handle, void** comm) override {
    return Traced("connect")->Connect(device, handle, comm);
  }
  Result Accept(void* listener, void** comm) override {
    return Traced("accept")->Accept(listener, comm);
  }
  Result Register(void* comm, void* data, size_t size, int kind, void** mhandle) override {
    return Traced("regMr")->Register(comm, data, size, kind, mhandle);
  }
  Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset, int descriptor,
                        void** mhandle) override {
    return Traced("regMrDmaBuf")->RegisterDmaBuf(comm, data, size, offset, descriptor, mhandle);
  }
  Result Deregister(void* comm, void* mhandle) override {
    return Traced("deregMr")->Deregister(comm, mhandle);
  }

  Result Send(void* comm, void* data, size_t size, void* mhandle, void** request,
              int tag) override {
    return Traced("isend")->Send(comm, data, size, mhandle, request, tag);
  }
  Result Receive(void* comm, void* data, size_t size, void* mhandle, void** request,
                 int tag) override {
    return Traced("irecv")->Receive(comm, data, size, mhandle, request, tag);
  }
  Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) override {
    return Traced("irecv")->ReceiveGroup(comm, group, request);
  }
  Result Flush(void* comm, std::span<const Buffer> group, void** request) override {
    return Traced("iflush")->Flush(comm, group, request);
  }
  Result Test(void* request, int* done, int* sizes) override {
    return Traced("test")->Test(request, done, sizes);
  }
  Result ReceiveConsumed(void* comm, int count, void* request) override {
    return Traced("irecvConsumed")->ReceiveConsumed(comm, count, request);
  }

  Result CloseSend(void* comm) override { return Traced("closeSend")->CloseSend(comm); }
  Result CloseReceive(void* comm) override { return Traced("closeRecv")->CloseReceive(comm); }
  Result CloseListen(void* listener) override {
    return Traced("closeListen")->CloseListen(listener);
  }

 private:
  // A temporary that keeps the call recorded until the end of the full expression.
  struct CallProxy {
    Plugin* operator->() const { return plugin; }

    ScopedCall call;
    Plugin* plugin;
  };

  CallProxy Traced(const char* call) { return {ScopedCall(side_, call), inner_.get()}; }

  std::unique_ptr<Plugin> inner_;
  SideStatus& side_;
  InitRefCount& init_refs_;
};

}  // namespace weft::check
