// Wraps Weft, and injects the fault that the variable FAULT names. It shows that each ABI case of
// `weft check` can fail.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "nccl_api/abi.h"

namespace weft {
namespace {

using nccl::Result;
using Vtable = nccl::NetVtable<12>;
using enum nccl::Result;

constexpr size_t kLarge = 64 << 10;

const Vtable& WeftVtable() {
  static const void* const kTable =
      dlsym(dlopen("nccl_api/libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v12");
  return *static_cast<const Vtable*>(kTable);
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets one
  return value != nullptr ? value : "";
}

bool HasFault(std::string_view fault) { return Variable("FAULT") == fault; }

struct Request {
  // Posts the underlying send. It runs at the first test if the send was deferred.
  std::function<Result(void** inner)> post;
  void* inner = nullptr;
  size_t capacity = 0;
  bool done_early = false;
};

// Thread-local, since a thread tests only the requests that it has posted.
struct State {
  std::deque<Request> requests;
  std::deque<std::vector<char>> copies;
  std::function<void()> deferred_send;
  std::set<void*> unused_listeners;
  std::set<void*> comms_with_memory;
  size_t in_flight = 0;
  size_t unconsumed = 0;
  bool has_listened = false;
  bool has_sent = false;
  bool finalized = false;
};

State& ThreadState() {
  thread_local State state;
  return state;
}

Result FaultyProperties(int device, nccl::Properties<12>* out) {
  const int speed = out->speed;
  const Result result = WeftVtable().getProperties(0, out);
  if (device != 0) out->name = "twin";
  if (HasFault("forgets-speed")) out->speed = speed;
  if (HasFault("overruns-properties")) std::memset(static_cast<void*>(out + 1), 0, 8);
  if (HasFault("overstates-size")) out->maxP2pBytes = 2 * kLarge;
  return result;
}

void DiscardLog(nccl::LogLevel, unsigned long, const char*, int, const char*, ...) {}

void BreakDevices(Vtable& table) {
  table.getProperties = FaultyProperties;
  if (HasFault("lacks-test")) table.test = nullptr;
  if (HasFault("has-no-device")) table.devices = [](int* count) { return *count = 0, kSuccess; };
  if (HasFault("fuses-in-place")) {
    table.devices = [](int* count) { return *count = 2, kSuccess; };
    table.makeVDevice = [](int* device, auto*) { return *device = 0, kSuccess; };
  }
  table.init = [](void** context, uint64_t id, auto* config, nccl::Logger logger, auto profiler) {
    if (HasFault("inits-once") && ThreadState().finalized) return kInternalError;
    return WeftVtable().init(context, id, config, HasFault("mute") ? DiscardLog : logger, profiler);
  };
  table.finalize = [](void* context) {
    ThreadState().finalized = true;
    return WeftVtable().finalize(context);
  };
}

// Both processes of a case have the same parent, so they get the same path.
std::filesystem::path AcceptMarkerPath() {
  return std::filesystem::path(Variable("TEST_TMPDIR")) / std::to_string(getppid());
}

Result FaultyListen(void* context, int device, void* handle, void** listener) {
  if (HasFault("main-thread-only")) {
    return syscall(SYS_gettid) == getpid() ? WeftVtable().listen(context, device, handle, listener)
                                           : kSystemError;
  }
  State& state = ThreadState();
  if (HasFault("few-listeners") && state.unused_listeners.size() == 16) return kSystemError;
  if (HasFault("overruns-handle")) static_cast<char*>(handle)[nccl::kHandleSize] = 0;
  const Result result = WeftVtable().listen(context, device, handle, listener);
  state.has_listened = true;
  state.unused_listeners.insert(*listener);
  return result;
}

void BreakConnections(Vtable& table) {
  table.listen = FaultyListen;
  table.connect = [](void* context, int device, void* handle, void** comm, auto** offload) {
    if (HasFault("no-self-connect") && ThreadState().has_listened) return kSystemError;
    while (HasFault("connect-blocks") && !std::filesystem::exists(AcceptMarkerPath())) usleep(1000);
    return WeftVtable().connect(context, device, handle, comm, offload);
  };
  table.accept = [](void* listener, void** comm, auto** offload) {
    if (HasFault("connect-blocks")) std::ofstream(AcceptMarkerPath()).flush();
    Result result = WeftVtable().accept(listener, comm, offload);
    for (; HasFault("accept-blocks") && result == kSuccess && *comm == nullptr; usleep(1000)) {
      result = WeftVtable().accept(listener, comm, offload);
    }
    ThreadState().unused_listeners.erase(listener);
    return result;
  };
  table.closeListen = [](void* listener) {
    if (HasFault("keeps-listener") && ThreadState().unused_listeners.contains(listener))
      return kInternalError;
    return WeftVtable().closeListen(listener);
  };
  table.closeSend = [](void* comm) {
    if (HasFault("exits")) _exit(3);
    if (HasFault("cannot-abort") && ThreadState().in_flight != 0) return kInternalError;
    return WeftVtable().closeSend(comm);
  };
  table.regMr = [](void* comm, void* data, size_t size, int kind, void** memory) {
    if (HasFault("registers-once") && !ThreadState().comms_with_memory.insert(comm).second)
      return kSystemError;
    return WeftVtable().regMr(comm, data, size, kind, memory);
  };
}

Result Issue(Request request, void** out) {
  ++ThreadState().in_flight;
  *out = &ThreadState().requests.emplace_back(std::move(request));
  return kSuccess;
}

bool RejectsSend(size_t size, int tag) {
  return (HasFault("shallow") && ThreadState().in_flight == 8) ||
         (HasFault("few-tags") && tag > 255) || (HasFault("overstates-size") && size > kLarge) ||
         (HasFault("global-finalize") && ThreadState().finalized) ||
         (HasFault("refuses-empty") && size == 0);
}

// Reports a send as done, but posts a copy of it only when the next send is deferred.
Result DeferSend(void* comm, const char* data, size_t size, void** out) {
  State& state = ThreadState();
  if (state.deferred_send) state.deferred_send();
  state.deferred_send = [comm, &copy = state.copies.emplace_back(data, data + size)] {
    void* memory = nullptr;
    void* request = nullptr;
    WeftVtable().regMr(comm, copy.data(), copy.size(), nccl::kPtrHost, &memory);
    WeftVtable().isend(comm, copy.data(), copy.size(), 0, memory, nullptr, &request);
  };
  return Issue({.done_early = true}, out);
}

Result FaultySend(void* comm, void* data, size_t size, int tag, void* memory, void*, void** out) {
  if (HasFault("crashes")) std::raise(SIGSEGV);
  if (RejectsSend(size, tag)) return kInternalError;
  if (HasFault("defers-send") && size == 8)
    return DeferSend(comm, static_cast<char*>(data), size, out);
  if (HasFault("damages") && size > kLarge) static_cast<char*>(data)[size - 1] ^= 1;
  ThreadState().has_sent = true;
  Request request{.post = [=](void** inner) {
    return WeftVtable().isend(comm, data, size, HasFault("ignores-tags") ? 0 : tag, memory, nullptr,
                              inner);
  }};
  request.done_early = HasFault("send-done-early") && size > kLarge;
  if (!HasFault("reorders") || size < kLarge) {
    if (const Result result = request.post(&request.inner); result != kSuccess) return result;
  }
  return Issue(std::move(request), out);
}

Result FaultyReceive(void* comm, int count, void** data, size_t* sizes, int* tags, void** memory,
                     void** profilers, void** out) {
  if (HasFault("one-way") && ThreadState().has_sent) return kInternalError;
  if (HasFault("keeps-hint") && reinterpret_cast<uintptr_t>(*out) == 1) return kSuccess;
  // Not an injected fault: checks that the caller calls irecvConsumed, as NCCL does.
  if (++ThreadState().unconsumed > 256) return kInternalError;
  std::vector<int> zeroes(static_cast<size_t>(count));
  Request request{.capacity = sizes[0],
                  .done_early = (HasFault("receive-done-early") && sizes[0] > kLarge) ||
                                (HasFault("group-done-early") && count > 1)};
  const Result result =
      WeftVtable().irecv(comm, count, data, sizes, HasFault("ignores-tags") ? zeroes.data() : tags,
                         memory, profilers, &request.inner);
  return result == kSuccess ? Issue(std::move(request), out) : result;
}

Result FaultyTest(void* outer, int* done, int* sizes) {
  Request& request = *static_cast<Request*>(outer);
  *done = request.done_early ? 1 : 0;
  if (HasFault("needs-sizes") && sizes == nullptr) std::abort();
  if (HasFault("never-done")) return kSuccess;
  Result result = kSuccess;
  if (!request.done_early) {
    result = request.inner == nullptr ? request.post(&request.inner)
                                      : WeftVtable().test(request.inner, done, sizes);
  }
  if (*done == 0) return result;
  --ThreadState().in_flight;
  if (HasFault("reports-capacity") || request.done_early)
    *sizes = static_cast<int>(request.capacity);
  return result;
}

Vtable BrokenVtable() noexcept {
  Vtable table = WeftVtable();
  table.name = "Broken";
  table.isend = FaultySend;
  table.irecv = FaultyReceive;
  table.test = FaultyTest;
  table.irecvConsumed = [](void*, int, void*) { return --ThreadState().unconsumed, kSuccess; };
  BreakConnections(table);
  BreakDevices(table);
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Vtable ncclNetPlugin_v12 = BrokenVtable();

}  // namespace weft
