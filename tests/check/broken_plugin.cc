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
using Table = nccl::Table<12>;
using enum nccl::Result;

constexpr size_t kLarge = 64 << 10;

const Table& Honest() {
  static const void* const kTable =
      dlsym(dlopen("nccl_api/libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v12");
  return *static_cast<const Table*>(kTable);
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets one
  return value != nullptr ? value : "";
}

bool Has(std::string_view fault) { return Variable("FAULT") == fault; }

struct Request {
  // Posts the underlying send. It runs at the first test if the send was deferred.
  std::function<Result(void** inner)> post;
  void* inner = nullptr;
  size_t room = 0;
  bool seems_done = false;
};

// Thread-local, since a thread tests only the requests that it has posted.
struct State {
  std::deque<Request> requests;
  std::deque<std::vector<char>> copies;
  std::function<void()> hoarded;
  std::set<void*> unused_listeners;
  std::set<void*> comms_with_memory;
  size_t in_flight = 0;
  size_t unconsumed = 0;
  bool has_listened = false;
  bool has_sent = false;
  bool finalized = false;
};

State& Kept() {
  thread_local State state;
  return state;
}

Result FlawedProperties(int device, nccl::Properties<12>* out) {
  const int speed = out->megabits_per_second;
  const Result result = Honest().get_properties(0, out);
  if (device != 0) out->name = "twin";
  if (Has("forgets-speed")) out->megabits_per_second = speed;
  if (Has("overruns-properties")) std::memset(static_cast<void*>(out + 1), 0, 8);
  if (Has("overstates-size")) out->max_p2p_bytes = 2 * kLarge;
  return result;
}

void Ignore(nccl::LogLevel, unsigned long, const char*, int, const char*, ...) {}

void BreakDevices(Table& table) {
  table.get_properties = FlawedProperties;
  if (Has("lacks-test")) table.test = nullptr;
  if (Has("has-no-device")) table.devices = [](int* count) { return *count = 0, kSuccess; };
  if (Has("fuses-in-place")) {
    table.devices = [](int* count) { return *count = 2, kSuccess; };
    table.fuse_devices = [](int* device, auto*) { return *device = 0, kSuccess; };
  }
  table.init = [](void** context, uint64_t id, auto* config, nccl::Logger logger, auto profiler) {
    if (Has("inits-once") && Kept().finalized) return kInternalError;
    return Honest().init(context, id, config, Has("mute") ? Ignore : logger, profiler);
  };
  table.finalize = [](void* context) {
    Kept().finalized = true;
    return Honest().finalize(context);
  };
}

// Both processes of a case have the same parent, so they get the same path.
std::filesystem::path SignOfAccept() {
  return std::filesystem::path(Variable("TEST_TMPDIR")) / std::to_string(getppid());
}

Result FlawedListen(void* context, int device, void* handle, void** listener) {
  if (Has("main-thread-only")) {
    return syscall(SYS_gettid) == getpid() ? Honest().listen(context, device, handle, listener)
                                           : kSystemError;
  }
  State& state = Kept();
  if (Has("few-listeners") && state.unused_listeners.size() == 16) return kSystemError;
  if (Has("overruns-handle")) static_cast<char*>(handle)[nccl::kHandleSize] = 0;
  const Result result = Honest().listen(context, device, handle, listener);
  state.has_listened = true;
  state.unused_listeners.insert(*listener);
  return result;
}

void BreakConnections(Table& table) {
  table.listen = FlawedListen;
  table.connect = [](void* context, int device, void* handle, void** comm, auto** offload) {
    if (Has("shuns-itself") && Kept().has_listened) return kSystemError;
    while (Has("connect-blocks") && !std::filesystem::exists(SignOfAccept())) usleep(1000);
    return Honest().connect(context, device, handle, comm, offload);
  };
  table.accept = [](void* listener, void** comm, auto** offload) {
    if (Has("connect-blocks")) std::ofstream(SignOfAccept()).flush();
    Result result = Honest().accept(listener, comm, offload);
    for (; Has("accept-blocks") && result == kSuccess && *comm == nullptr; usleep(1000)) {
      result = Honest().accept(listener, comm, offload);
    }
    Kept().unused_listeners.erase(listener);
    return result;
  };
  table.close_listen = [](void* listener) {
    if (Has("keeps-listener") && Kept().unused_listeners.contains(listener)) return kInternalError;
    return Honest().close_listen(listener);
  };
  table.close_send = [](void* comm) {
    if (Has("exits")) _exit(3);
    if (Has("cannot-abort") && Kept().in_flight != 0) return kInternalError;
    return Honest().close_send(comm);
  };
  table.register_memory = [](void* comm, void* data, size_t size, int kind, void** memory) {
    if (Has("registers-once") && !Kept().comms_with_memory.insert(comm).second) return kSystemError;
    return Honest().register_memory(comm, data, size, kind, memory);
  };
}

Result Issue(Request request, void** out) {
  ++Kept().in_flight;
  *out = &Kept().requests.emplace_back(std::move(request));
  return kSuccess;
}

bool Refuses(size_t size, int tag) {
  return (Has("shallow") && Kept().in_flight == 8) || (Has("few-tags") && tag > 255) ||
         (Has("overstates-size") && size > kLarge) ||
         (Has("global-finalize") && Kept().finalized) || (Has("refuses-empty") && size == 0);
}

// Reports a send as done, but posts a copy of it only when the next send is deferred.
Result Hoard(void* comm, const char* data, size_t size, void** out) {
  State& state = Kept();
  if (state.hoarded) state.hoarded();
  state.hoarded = [comm, &copy = state.copies.emplace_back(data, data + size)] {
    void* memory = nullptr;
    void* request = nullptr;
    Honest().register_memory(comm, copy.data(), copy.size(), nccl::kHostMemory, &memory);
    Honest().send(comm, copy.data(), copy.size(), 0, memory, nullptr, &request);
  };
  return Issue({.seems_done = true}, out);
}

Result FlawedSend(void* comm, void* data, size_t size, int tag, void* memory, void*, void** out) {
  if (Has("crashes")) std::raise(SIGSEGV);
  if (Refuses(size, tag)) return kInternalError;
  if (Has("hoards") && size == 8) return Hoard(comm, static_cast<char*>(data), size, out);
  if (Has("damages") && size > kLarge) static_cast<char*>(data)[size - 1] ^= 1;
  Kept().has_sent = true;
  Request request{.post = [=](void** inner) {
    return Honest().send(comm, data, size, Has("ignores-tags") ? 0 : tag, memory, nullptr, inner);
  }};
  request.seems_done = Has("send-done-early") && size > kLarge;
  if (!Has("reorders") || size < kLarge) {
    if (const Result result = request.post(&request.inner); result != kSuccess) return result;
  }
  return Issue(std::move(request), out);
}

Result FlawedReceive(void* comm, int count, void** data, size_t* sizes, int* tags, void** memory,
                     void** profilers, void** out) {
  if (Has("one-way") && Kept().has_sent) return kInternalError;
  if (Has("keeps-hint") && reinterpret_cast<uintptr_t>(*out) == 1) return kSuccess;
  // Not an injected fault: checks that the caller calls irecvConsumed, as NCCL does.
  if (++Kept().unconsumed > 256) return kInternalError;
  std::vector<int> zeroes(static_cast<size_t>(count));
  Request request{.room = sizes[0],
                  .seems_done = (Has("receive-done-early") && sizes[0] > kLarge) ||
                                (Has("group-done-early") && count > 1)};
  const Result result =
      Honest().receive(comm, count, data, sizes, Has("ignores-tags") ? zeroes.data() : tags, memory,
                       profilers, &request.inner);
  return result == kSuccess ? Issue(std::move(request), out) : result;
}

Result FlawedTest(void* outer, int* done, int* sizes) {
  Request& request = *static_cast<Request*>(outer);
  *done = request.seems_done ? 1 : 0;
  if (Has("needs-sizes") && sizes == nullptr) std::abort();
  if (Has("never-done")) return kSuccess;
  Result result = kSuccess;
  if (!request.seems_done) {
    result = request.inner == nullptr ? request.post(&request.inner)
                                      : Honest().test(request.inner, done, sizes);
  }
  if (*done == 0) return result;
  --Kept().in_flight;
  if (Has("reports-room") || request.seems_done) *sizes = static_cast<int>(request.room);
  return result;
}

Table Broken() noexcept {
  Table table = Honest();
  table.name = "Broken";
  table.send = FlawedSend;
  table.receive = FlawedReceive;
  table.test = FlawedTest;
  table.receive_consumed = [](void*, int, void*) { return --Kept().unconsumed, kSuccess; };
  BreakConnections(table);
  BreakDevices(table);
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Table ncclNetPlugin_v12 = Broken();

}  // namespace weft
