#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <utility>

#include "cli/check/board.h"

namespace weft::check {

// Records in shared memory, for its lifetime, which plugin call a side is in.
class InCall : Pinned {
 public:
  InCall(Whereabouts& side, const char* call) : side_(side) {
    // Relaxed, since stronger ordering would hide the plugin's data races from a sanitizer.
    side_.calls.fetch_add(1, std::memory_order_relaxed);
    side_.call.store(call, std::memory_order_relaxed);
  }
  ~InCall() { side_.call.store(nullptr, std::memory_order_relaxed); }

 private:
  Whereabouts& side_;
};

// The per-process state that NCCL keeps for a plugin across communicators.
struct Users {
  // NCCL serializes init and finalize.
  std::mutex mutex;
  // Counts users of ABIs before v11, where only the first user calls init.
  int without_context = 0;
  pid_t process = 0;
};

// Wraps a plugin to record each call in shared memory, and to apply NCCL's rules for init.
class WatchedPlugin final : public Plugin {
 public:
  WatchedPlugin(std::unique_ptr<Plugin> inner, Whereabouts& side, Users& users)
      : inner_(std::move(inner)), side_(side), users_(users) {}
  ~WatchedPlugin() override {
    const InCall call(side_, "dlclose");
    inner_.reset();
  }

  int version() const override { return inner_->version(); }
  const char* name() const override { return inner_->name(); }
  std::vector<const char*> MissingCalls() const override { return inner_->MissingCalls(); }
  void SetTrafficClass(int traffic_class) override { inner_->SetTrafficClass(traffic_class); }

  Result Init(nccl::Logger logger) override {
    const std::lock_guard guard(users_.mutex);
    // A forked child starts afresh.
    if (std::exchange(users_.process, getpid()) != getpid()) users_.without_context = 0;
    if (version() < 11 && users_.without_context++ != 0) return Result::kSuccess;
    return In("init")->Init(logger);
  }
  Result Finalize() override {
    const std::lock_guard guard(users_.mutex);
    if (version() < 11) --users_.without_context;
    return In("finalize")->Finalize();
  }

  Result Devices(int* count) override { return In("devices")->Devices(count); }
  Result GetProperties(int device, Properties* properties) override {
    return In("getProperties")->GetProperties(device, properties);
  }
  Result GetPropertiesOverDirt(int device, Properties* properties, bool* overran) override {
    return In("getProperties")->GetPropertiesOverDirt(device, properties, overran);
  }
  Result Fuse(std::span<const int> members, int* device) override {
    return In("makeVDevice")->Fuse(members, device);
  }

  Result Listen(int device, void* handle, void** listener) override {
    return In("listen")->Listen(device, handle, listener);
  }
  Result Connect(int device, void* handle, void** comm) override {
    return In("connect")->Connect(device, handle, comm);
  }
  Result Accept(void* listener, void** comm) override {
    return In("accept")->Accept(listener, comm);
  }
  Result Register(void* comm, void* data, size_t size, int kind, void** memory) override {
    return In("regMr")->Register(comm, data, size, kind, memory);
  }
  Result RegisterDmaBuf(void* comm, void* data, size_t size, uint64_t offset, int descriptor,
                        void** memory) override {
    return In("regMrDmaBuf")->RegisterDmaBuf(comm, data, size, offset, descriptor, memory);
  }
  Result Deregister(void* comm, void* memory) override {
    return In("deregMr")->Deregister(comm, memory);
  }

  Result Send(void* comm, void* data, size_t size, void* memory, void** request, int tag) override {
    return In("isend")->Send(comm, data, size, memory, request, tag);
  }
  Result Receive(void* comm, void* data, size_t size, void* memory, void** request,
                 int tag) override {
    return In("irecv")->Receive(comm, data, size, memory, request, tag);
  }
  Result ReceiveGroup(void* comm, std::span<const Buffer> group, void** request) override {
    return In("irecv")->ReceiveGroup(comm, group, request);
  }
  Result Flush(void* comm, std::span<const Buffer> group, void** request) override {
    return In("iflush")->Flush(comm, group, request);
  }
  Result Test(void* request, int* done, int* sizes) override {
    return In("test")->Test(request, done, sizes);
  }
  Result Consumed(void* comm, int count, void* request) override {
    return In("irecvConsumed")->Consumed(comm, count, request);
  }

  Result CloseSend(void* comm) override { return In("closeSend")->CloseSend(comm); }
  Result CloseReceive(void* comm) override { return In("closeRecv")->CloseReceive(comm); }
  Result CloseListen(void* listener) override { return In("closeListen")->CloseListen(listener); }

 private:
  // A temporary that keeps the call recorded until the end of the full expression.
  struct Shown {
    Plugin* operator->() const { return plugin; }

    InCall call;
    Plugin* plugin;
  };

  Shown In(const char* call) { return {InCall(side_, call), inner_.get()}; }

  std::unique_ptr<Plugin> inner_;
  Whereabouts& side_;
  Users& users_;
};

}  // namespace weft::check
