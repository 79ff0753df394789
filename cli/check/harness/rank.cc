#include "cli/check/harness/rank.h"

#include <utility>

namespace weft::check {
namespace {

// NCCL passes null, which a plugin may leave unchanged. Pedantic mode requires it to be written.
void* InitialCommPointer() { return IsPedantic() ? StalePointer() : nullptr; }

}  // namespace

Rank::Rank(std::unique_ptr<Plugin> plugin, int device)
    : plugin_(std::move(plugin)), device_(device) {
  RequireOk("init", plugin_->Init(&CaptureLog));
}

// The result is ignored, since a case may have called finalize already.
Rank::~Rank() { plugin_->Finalize(); }

void Rank::UseDevices(const std::vector<int>& members) {
  device_ = members.front();
  if (members.size() > 1) RequireOk("makeVDevice", plugin_->Fuse(members, &device_));
}

Properties Rank::Properties() {
  check::Properties properties{};
  RequireOk("getProperties", plugin_->GetProperties(device_, &properties));
  return properties;
}

ListenResult Rank::Listen() {
  ListenResult listening{};
  listening.handle.fill(std::byte{0xa5});
  RequireOk("listen", plugin_->Listen(device_, &listening.handle, &listening.listener));
  Require(listening.listener != nullptr, "listen returned no listenComm");
  return listening;
}

Result Rank::TryConnect(Handle handle, void** comm) {
  Result result = Result::kSuccess;
  Await("connect to return a comm or an error", [&] {
    *comm = InitialCommPointer();
    result = plugin_->Connect(device_, &handle, comm);
    return result != Result::kSuccess || *comm != nullptr;
  });
  Require(*comm != StalePointer(), "connect did not set *sendComm");
  return result;
}

std::unique_ptr<TestComm> Rank::Connect(const Handle& handle, size_t buffer_size) {
  void* comm = nullptr;
  RequireOk("connect", TryConnect(handle, &comm));
  return WrapComm(comm, true, buffer_size);
}

std::unique_ptr<TestComm> Rank::Accept(const ListenResult& listening, size_t buffer_size) {
  void* comm = InitialCommPointer();
  Await("accept to return a comm", [&] {
    RequireOk("accept", plugin_->Accept(listening.listener, &comm));
    return comm != nullptr;
  });
  RequireOk("closeListen", plugin_->CloseListen(listening.listener));
  return WrapComm(comm, false, buffer_size);
}

std::unique_ptr<TestComm> Rank::WrapComm(void* comm, bool sending, size_t buffer_size) {
  return std::make_unique<TestComm>(*plugin_, comm, sending, NewBuffer(buffer_size));
}

std::unique_ptr<TestComm> Rank::ConnectOver(driver::BootstrapSocket& bootstrap,
                                            size_t buffer_size) {
  return Connect(RequireOk(bootstrap.Read<Handle>()), buffer_size);
}

std::unique_ptr<TestComm> Rank::AcceptOver(driver::BootstrapSocket& bootstrap, size_t buffer_size) {
  const ListenResult listening = Listen();
  RequireOk(bootstrap.Write(listening.handle));
  return Accept(listening, buffer_size);
}

Connection::Connection(Rank& from, Rank& to, size_t buffer_size) {
  ListenResult listening = to.Listen();
  void* sending = nullptr;
  void* receiving = nullptr;
  Await("connect and accept to return comms", [&] {
    if (sending == nullptr) {
      RequireOk("connect", from.plugin().Connect(from.device(), &listening.handle, &sending));
    }
    if (receiving == nullptr)
      RequireOk("accept", to.plugin().Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  RequireOk("closeListen", to.plugin().CloseListen(listening.listener));
  sender = from.WrapComm(sending, true, buffer_size);
  receiver = to.WrapComm(receiving, false, buffer_size);
}

bool Connection::TryTransfer(size_t size, uint64_t seed) const {
  struct Half {
    TestComm& comm;
    void* request = nullptr;
    bool done = false;
    size_t size = 0;
  };
  std::array halves = {Half{*sender}, Half{*receiver}};
  auto& [send, receive] = halves;
  if (IsPedantic()) receive.request = receiver->Post(0, size);
  sender->Fill(0, size, seed);
  if (IsPedantic()) send.request = sender->Post(0, size);
  // The plugin may refuse either post until the other comm has been polled.
  Await("a message to arrive", [&] {
    for (Half& half : halves) {
      if (half.request == nullptr) {
        RequireOk(half.comm.post_call_name(), half.comm.TryPost(0, size, &half.request));
      } else if (const auto outcome = half.done ? std::nullopt : half.comm.Test(half.request)) {
        RequireOk("test", outcome->result);
        half.done = true;
        half.size = outcome->size;
      }
    }
    return halves[0].done && halves[1].done;
  });
  // NCCL ignores the size reported for a send.
  return (send.size == size || !IsPedantic()) && receive.size == size &&
         receiver->HasPattern(0, size, seed);
}

void Connection::ExpectTransfer(size_t size, uint64_t seed, SourceLocation where) const {
  if (TryTransfer(size, seed)) return;
  Fail(absl::StrCat("a message of ", size, " bytes arrived with other bytes or another size"),
       where);
}

}  // namespace weft::check
