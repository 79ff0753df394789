// The floor: a minimal NCCL net plugin over libfabric, as the baseline for `weft perf`. It makes
// one fi_tsend or fi_trecv per message, with no locks, checks, handshake or flow control. It
// supports one thread, one peer, and only providers that need no memory registration.
//
// With FLOOR_IDLE_THREAD set it also starts a thread that only sleeps. That alone makes glibc and
// the kernel take their slower paths for threaded processes, as they do in any job.

#include <rdma/fi_tagged.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <thread>

#include "core/status.h"
#include "fabric/ofi/discovery.h"
#include "fabric/ofi/objects.h"
#include "nccl_api/abi.h"

namespace weft {
namespace {

using nccl::Result;

struct Floor;

struct Request {
  fi_context2 ofi_context;
  Floor* floor;
  Request* next_free;
  size_t size;
  bool done;
};

struct Comm {
  Floor& floor;
  fi_addr_t peer;
  uint64_t tag;
};

struct Handle {
  std::array<char, 64> address;
  uint64_t tag;
};

// Opened with Weft's own setup code, so that both run on the same kind of endpoint.
struct Floor {
  fabric::Library library;
  fabric::NicList nic_list;
  fabric::DomainObjects domain;
  fabric::EndpointObjects objects;
  fabric::Address address;
  std::map<std::array<char, 64>, fi_addr_t> peers;
  std::deque<Comm> comms;
  std::deque<Request> requests;
  Request* first_free = nullptr;
};

absl::StatusOr<std::unique_ptr<Floor>> Open() {
  Log log;
  const Environment environment = ReadProcessEnvironment();
  if (environment.contains("FLOOR_IDLE_THREAD")) std::thread(pause).detach();
  WEFT_ASSIGN_OR_RETURN(Settings settings, ReadSettings(environment, log));
  settings.protocol = ProtocolChoice::kSendrecv;
  WEFT_ASSIGN_OR_RETURN(auto library, fabric::Library::Open(settings.libfabric));
  WEFT_ASSIGN_OR_RETURN(auto nic_list, fabric::Discover(library, settings));
  fi_info& info = *nic_list.nics.front().info;
  if ((info.domain_attr->mr_mode & FI_MR_LOCAL) != 0) {
    return absl::UnimplementedError("this provider needs registration, which the floor lacks");
  }
  WEFT_ASSIGN_OR_RETURN(
      auto domain, fabric::DomainObjects::Open(library, info, settings.cq_size, FI_CQ_FORMAT_MSG));
  WEFT_ASSIGN_OR_RETURN(auto objects, fabric::EndpointObjects::Open(library, info, domain));
  WEFT_ASSIGN_OR_RETURN(auto address, objects.GetName(library));
  return std::make_unique<Floor>(Floor{std::move(library), std::move(nic_list), std::move(domain),
                                       std::move(objects), std::move(address)});
}

Result Init(void** context, uint64_t, nccl::NetCommConfig*, nccl::Logger, nccl::ProfilerCallback) {
  auto floor = Open();
  if (!floor.ok()) {
    std::fprintf(stderr, "floor: %s\n", floor.status().ToString().c_str());
    return Result::kSystemError;
  }
  *context = floor->release();
  return Result::kSuccess;
}

Result Finalize(void* context) {
  const std::unique_ptr<Floor> floor(static_cast<Floor*>(context));
  floor->objects.endpoint.reset();
  return Result::kSuccess;
}

Result Listen(void* context, int, void* out, void** listener) {
  auto& floor = *static_cast<Floor*>(context);
  Handle handle{.tag = floor.comms.size()};
  floor.address.bytes.copy(handle.address.data(), handle.address.size());
  std::memcpy(out, &handle, sizeof(handle));
  *listener = &floor.comms.emplace_back(Comm{floor, FI_ADDR_UNSPEC, handle.tag});
  return Result::kSuccess;
}

Result Connect(void* context, int, void* in, void** comm, nccl::DeviceHandle**) {
  auto& floor = *static_cast<Floor*>(context);
  Handle handle;
  std::memcpy(&handle, in, sizeof(handle));
  auto [peer, is_new] = floor.peers.try_emplace(handle.address);
  if (is_new && fi_av_insert(floor.objects.av.get(), handle.address.data(), 1, &peer->second, 0,
                             nullptr) != 1) {
    return Result::kSystemError;
  }
  *comm = &floor.comms.emplace_back(Comm{floor, peer->second, handle.tag});
  return Result::kSuccess;
}

Result Poll(Floor& floor) {
  std::array<fi_cq_msg_entry, 64> entries;
  const ssize_t count = fi_cq_read(floor.domain.cq.get(), entries.data(), entries.size());
  for (ssize_t i = 0; i < count; ++i) {
    const fi_cq_msg_entry& entry = entries[static_cast<size_t>(i)];
    auto& request = *static_cast<Request*>(entry.op_context);
    if ((entry.flags & FI_RECV) != 0) request.size = entry.len;
    request.done = true;
  }
  return count >= 0 || count == -FI_EAGAIN ? Result::kSuccess : Result::kSystemError;
}

template <typename Call>
Result Post(Floor& floor, size_t size, void** out, Call call) {
  if (floor.first_free == nullptr)
    floor.first_free = &floor.requests.emplace_back(Request{{}, &floor});
  Request& request = *floor.first_free;
  request.size = size;
  request.done = false;
  if (const ssize_t code = call(floor.objects.endpoint.get(), &request); code != 0) {
    *out = nullptr;
    return code == -FI_EAGAIN ? Poll(floor) : Result::kSystemError;
  }
  floor.first_free = request.next_free;
  *out = &request;
  return Result::kSuccess;
}

Result Send(void* raw_comm, void* data, size_t size, int, void*, void*, void** out) {
  const Comm& comm = *static_cast<Comm*>(raw_comm);
  return Post(comm.floor, size, out, [&](fid_ep* endpoint, Request* request) {
    return fi_tsend(endpoint, data, size, nullptr, comm.peer, comm.tag, request);
  });
}

Result Receive(void* raw_comm, int, void** data, size_t* sizes, int*, void**, void**, void** out) {
  const Comm& comm = *static_cast<Comm*>(raw_comm);
  return Post(comm.floor, 0, out, [&](fid_ep* endpoint, Request* request) {
    return fi_trecv(endpoint, *data, *sizes, nullptr, FI_ADDR_UNSPEC, comm.tag, 0, request);
  });
}

Result Test(void* raw_request, int* done, int* size) {
  auto& request = *static_cast<Request*>(raw_request);
  const Result result = request.done ? Result::kSuccess : Poll(*request.floor);
  *done = request.done ? 1 : 0;
  if (request.done) {
    if (size != nullptr) *size = static_cast<int>(request.size);
    request.next_free = std::exchange(request.floor->first_free, &request);
  }
  return result;
}

template <typename T>
Result SetOutput(T* out, T value) {
  *out = value;
  return Result::kSuccess;
}

constexpr auto kNoOp = [](auto...) { return Result::kSuccess; };

}  // namespace

extern "C" [[gnu::visibility("default")]] constinit const nccl::NetVtable<12> ncclNetPlugin_v12 = {
    .name = "Floor",
    .init = Init,
    .devices = [](int* count) { return SetOutput(count, 1); },
    .getProperties =
        [](int, nccl::Properties<12>* out) {
          return SetOutput(out, {.name = "floor", .ptrSupport = nccl::kPtrHost, .maxRecvs = 1});
        },
    .listen = Listen,
    .connect = Connect,
    .accept = [](void* listener, void** out,
                 nccl::DeviceHandle**) { return SetOutput(out, listener); },
    .regMr = [](void* comm, void*, size_t, int, void** out) { return SetOutput(out, comm); },
    .deregMr = kNoOp,
    .isend = Send,
    .irecv = Receive,
    .test = Test,
    .closeSend = kNoOp,
    .closeRecv = kNoOp,
    .closeListen = kNoOp,
    .finalize = Finalize,
};

}  // namespace weft
