#include "cli/check/harness/rank.h"

#include <utility>

namespace weft::check {
namespace {

// NCCL passes null, which a plugin may leave unchanged. Pedantic mode requires it to be written.
void* NoCommYet() { return Pedantic() ? Stale() : nullptr; }

}  // namespace

Rank::Rank(std::unique_ptr<Plugin> plugin, int device)
    : plugin_(std::move(plugin)), device_(device) {
  Succeed("init", plugin_->Init(&CaptureLog));
}

// The result is ignored, since a case may have called finalize already.
Rank::~Rank() { plugin_->Finalize(); }

void Rank::UseDevices(const std::vector<int>& members) {
  device_ = members.front();
  if (members.size() > 1) Succeed("makeVDevice", plugin_->Fuse(members, &device_));
}

Properties Rank::Properties() {
  check::Properties properties{};
  Succeed("getProperties", plugin_->GetProperties(device_, &properties));
  return properties;
}

Listening Rank::Listen() {
  Listening listening{};
  listening.handle.fill(std::byte{0xa5});
  Succeed("listen", plugin_->Listen(device_, &listening.handle, &listening.listener));
  Require(listening.listener != nullptr, "listen gave no listenComm");
  return listening;
}

Result Rank::TryConnect(Handle handle, void** comm) {
  Result result = Result::kSuccess;
  Await("connect to give a comm or an error", [&] {
    *comm = NoCommYet();
    result = plugin_->Connect(device_, &handle, comm);
    return result != Result::kSuccess || *comm != nullptr;
  });
  Require(*comm != Stale(), "connect left *sendComm as it found it");
  return result;
}

std::unique_ptr<End> Rank::Connect(const Handle& handle, size_t buffer_size) {
  void* comm = nullptr;
  Succeed("connect", TryConnect(handle, &comm));
  return Adopt(comm, true, buffer_size);
}

std::unique_ptr<End> Rank::Accept(const Listening& listening, size_t buffer_size) {
  void* comm = NoCommYet();
  Await("accept to give a comm", [&] {
    Succeed("accept", plugin_->Accept(listening.listener, &comm));
    return comm != nullptr;
  });
  Succeed("closeListen", plugin_->CloseListen(listening.listener));
  return Adopt(comm, false, buffer_size);
}

std::unique_ptr<End> Rank::Adopt(void* comm, bool sending, size_t buffer_size) {
  return std::make_unique<End>(*plugin_, comm, sending, NewBlock(buffer_size));
}

std::unique_ptr<End> Rank::ConnectOver(driver::Line& line, size_t buffer_size) {
  return Connect(Succeed(line.Read<Handle>()), buffer_size);
}

std::unique_ptr<End> Rank::AcceptOver(driver::Line& line, size_t buffer_size) {
  const Listening listening = Listen();
  Succeed(line.Write(listening.handle));
  return Accept(listening, buffer_size);
}

Connection::Connection(Rank& from, Rank& to, size_t buffer_size) {
  Listening listening = to.Listen();
  void* sending = nullptr;
  void* receiving = nullptr;
  Await("connect and accept to give comms", [&] {
    if (sending == nullptr) {
      Succeed("connect", from.plugin().Connect(from.device(), &listening.handle, &sending));
    }
    if (receiving == nullptr) Succeed("accept", to.plugin().Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  Succeed("closeListen", to.plugin().CloseListen(listening.listener));
  sender = from.Adopt(sending, true, buffer_size);
  receiver = to.Adopt(receiving, false, buffer_size);
}

bool Connection::Carries(size_t size, uint64_t seed) const {
  struct Half {
    End& end;
    void* request = nullptr;
    bool done = false;
    size_t size = 0;
  };
  std::array halves = {Half{*sender}, Half{*receiver}};
  auto& [send, receive] = halves;
  if (Pedantic()) receive.request = receiver->Post(0, size);
  sender->Fill(0, size, seed);
  if (Pedantic()) send.request = sender->Post(0, size);
  // The plugin may refuse either post until the other comm has been polled.
  Await("a message to arrive", [&] {
    for (Half& half : halves) {
      if (half.request == nullptr) {
        Succeed(half.end.posting_call(), half.end.TryPost(0, size, &half.request));
      } else if (const auto finished = half.done ? std::nullopt : half.end.Test(half.request)) {
        Succeed("test", finished->result);
        half.done = true;
        half.size = finished->size;
      }
    }
    return halves[0].done && halves[1].done;
  });
  // NCCL ignores the size reported for a send.
  return (send.size == size || !Pedantic()) && receive.size == size &&
         receiver->Holds(0, size, seed);
}

void Connection::Carry(size_t size, uint64_t seed, Where where) const {
  if (Carries(size, seed)) return;
  Fail(absl::StrCat("a message of ", size, " bytes arrived with other bytes or another size"),
       where);
}

}  // namespace weft::check
