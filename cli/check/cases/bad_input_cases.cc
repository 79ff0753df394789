// Bad input must return an error, log a warning that names the cause, and leave the plugin usable.

#include "cli/check/cases/case_side.h"
#include "cli/check/cases/groups.h"

namespace weft::check {
namespace {

using enum Result;

template <void (*kBody)(Rank& alice, Rank& bob)>
void RunThenCheckUsable(CaseSide& side) {
  kBody(side.rank(), side.second_rank());
  Connection(side.rank(), side.second_rank(), kKiB).ExpectTransfer(100);
}

// Weft fails on the first connect call, which pedantic mode requires.
Result ConnectExpectingError(Rank& rank, Handle handle, int device) {
  void* comm = IsPedantic() ? StalePointer() : nullptr;
  Result result = kSuccess;
  Await("connect to return an error", [&] {
    result = rank.plugin().Connect(device, &handle, &comm);
    return result != kSuccess || comm != nullptr || IsPedantic();
  });
  Require(result == kSuccess || comm == nullptr, "connect returned both an error and a comm");
  return result;
}

// The handles hold no random bytes, so that no plugin can mistake one for a real host's address.
void GarbageHandle(Rank& alice, Rank&) {
  Handle handle{};
  for (const std::byte filler : {std::byte{0}, std::byte{0xff}}) {
    handle.fill(filler);
    ExpectError("a garbage handle", ConnectExpectingError(alice, handle, alice.device()),
                kInvalidArgument, {"not from Weft"});
  }
}

void ClosedListener(Rank& alice, Rank& bob) {
  const ListenResult listening = bob.Listen();
  RequireOk("closeListen", bob.plugin().CloseListen(listening.listener));
  void* comm = nullptr;
  ExpectError("a connect to a closed listener", alice.TryConnect(listening.handle, &comm),
              kRemoteError, {"no longer listens"});
}

void SecondConnect(Rank& alice, Rank& bob) {
  const ListenResult listening = bob.Listen();
  Handle handle = listening.handle;
  void* sending = nullptr;
  void* receiving = nullptr;
  Await("connect and accept to return comms", [&] {
    if (!sending) RequireOk("connect", alice.plugin().Connect(alice.device(), &handle, &sending));
    if (!receiving) RequireOk("accept", bob.plugin().Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  const auto sender = alice.WrapComm(sending, true, kKiB);
  const auto receiver = bob.WrapComm(receiving, false, kKiB);
  void* comm = nullptr;
  ExpectError("a second accept", bob.plugin().Accept(listening.listener, &comm), kInvalidUsage,
              {"already accepted"});
  Require(comm == nullptr, "a second accept returned a comm");
  ExpectError("a second connect", alice.TryConnect(listening.handle, &comm), kInvalidUsage,
              {"already been connected to"});
  void* receive = receiver->Post(0, 8);
  sender->Complete(sender->Send(0, 8, 1));
  ExpectMessage(*receiver, receive, 0, 8, 1);
}

void NoSuchDevice(Rank& alice, Rank& bob) {
  int count = 0;
  RequireOk("devices", alice.plugin().Devices(&count));
  for (const int device : {-1, count, INT32_MAX, INT32_MIN}) {
    const std::string cause = absl::StrCat("there is no device ", device);
    const auto expect = [&](const char* call, Result result) {
      ExpectError(absl::StrCat(call, " on device ", device), result, kInvalidArgument, {cause});
    };
    ListenResult listening = bob.Listen();
    Properties properties{};
    expect("getProperties", alice.plugin().GetProperties(device, &properties));
    expect("connect", ConnectExpectingError(alice, listening.handle, device));
    expect("listen", alice.plugin().Listen(device, &listening.handle, &listening.listener));
    Require(listening.listener == nullptr || !IsPedantic(), "a failed listen left its output set");
  }
}

void SendOversized(const Connection& connection, size_t sent, size_t recv_size, bool send_first,
                   absl::FunctionRef<void()> wait_for_arrival) {
  TestComm& sender = *connection.sender;
  TestComm& receiver = *connection.receiver;
  receiver.Fill(recv_size, sent, 77);
  void* send = send_first ? PostEarlySend(sender, 0, sent, 1) : nullptr;
  if (send_first) wait_for_arrival();
  void* receive = receiver.Post(0, recv_size);
  if (!send_first) send = sender.Send(0, sent, 1);
  Result result = kSuccess;
  Await("a receive that is too small to fail", [&] {
    if (const auto outcome = send != nullptr ? sender.Test(send) : std::nullopt) {
      RequireOk("test of the send", outcome->result);
      send = nullptr;
    }
    const std::optional<RequestResult> outcome = receiver.Test(receive);
    if (outcome) result = outcome->result;
    return outcome.has_value();
  });
  if (result == kSuccess || (IsPedantic() && result != kInvalidUsage)) {
    Fail(absl::StrCat("a message of ", sent, " bytes into ", recv_size, " got ",
                      result == kSuccess ? "no" : "another", " error"));
  }
  if (send != nullptr) sender.Complete(send);
  Require(receiver.HasPattern(recv_size, sent, 77), "a message ran over the end of its receive");
  connection.ExpectTransfer(sent);
}

void LongSend(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, 6 * kMiB);
  bool explained = false;
  for (const size_t sent : {size_t{2}, size_t{100}, 3 * kKiB, 12 * kKiB, 100 * kKiB, 3 * kMiB}) {
    for (const size_t recv_size : {size_t{0}, sent / 2, sent - 1}) {
      for (const bool send_first : {false, true}) {
        SendOversized(connection, sent, recv_size, send_first,
                      [&] { Connection(alice, bob, kKiB).ExpectTransfer(1); });
      }
      // A plugin need not warn again after the first time.
      for (const std::string& warning : TakeWarnings()) {
        const std::string cause = absl::StrCat("its receive of ", recv_size, " bytes");
        if (IsPedantic() && warning.find(cause) == std::string::npos) Fail(warning);
        explained = true;
      }
      Require(explained, "a message that is too long got no warning that says why");
    }
  }
}

void LongSendInGroup(Rank& alice, Rank& bob) {
  SkipUnlessMaxRecvs(2, bob);
  const Connection connection(alice, bob, kMiB);
  TestComm& sender = *connection.sender;
  void* group = connection.receiver->PostGroup({{0, 20 * kKiB, 1}, {20 * kKiB, 20 * kKiB, 0}});
  for (void* send : {sender.Post(0, 30 * kKiB, 1), sender.Post(0, 20 * kKiB, 0)}) {
    sender.Complete(send);
  }
  ExpectError("a group with a message that is too long", connection.receiver->Await(group).result,
              kInvalidUsage, {"longer than its receive"});
  connection.ExpectTransfer(kMiB);
}

void LargeGroup(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, kKiB);
  const std::vector group(static_cast<size_t>(bob.Properties().maxRecvs) + 1, RecvSlot{0, 8, 0});
  void* request = nullptr;
  ExpectError("a group beyond maxRecvs", connection.receiver->TryPostGroup(group, &request),
              kInvalidArgument, {"maxRecvs"});
  connection.ExpectTransfer(8);
}

void BadBuffer(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, 64 * kKiB);
  for (TestComm* test_comm : {connection.sender.get(), connection.receiver.get()}) {
    void* request = nullptr;
    ExpectError("a buffer outside its registration", test_comm->TryPost(1, 64 * kKiB, &request),
                kInvalidArgument, {"outside the memory"});
    ExpectError("a buffer of SIZE_MAX bytes", test_comm->TryPost(0, SIZE_MAX, &request),
                kInvalidArgument, {"limit of 1 GiB"});
    Require(request == nullptr || !IsPedantic(), "a post returned both an error and a request");
  }
  connection.ExpectTransfer(64 * kKiB);
}

void BadMemory(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, kKiB);
  Plugin& plugin = alice.plugin();
  void* comm = connection.sender->comm();
  void* mhandle = StalePointer();
  if ((alice.Properties().ptrSupport & nccl::kPtrCuda) == 0) {
    ExpectError("GPU memory, which it does not offer,",
                plugin.Register(comm, connection.sender->address(), 8, nccl::kPtrCuda, &mhandle),
                kInvalidArgument, {"only host memory"});
    Require(mhandle == nullptr || !IsPedantic(), "a failed regMr left its output set");
  }
  ExpectError("regMr of NULL", plugin.Register(comm, nullptr, 8, nccl::kPtrHost, &mhandle),
              kInvalidArgument, {"null address"});
  std::array<void*, 64> bogus_handle{};
  ExpectError("deregMr of an invalid handle", plugin.Deregister(comm, &bogus_handle),
              kInvalidArgument, {"not registered"});
}

void NullArguments(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, kKiB);
  Plugin& plugin = alice.plugin();
  void* sending = connection.sender->comm();
  void* out = nullptr;
  int word = 0;
  const auto expect = [](const char* what, Result result) {
    ExpectError(what, result, kInvalidArgument, {});
  };
  expect("devices with NULL", plugin.Devices(nullptr));
  expect("listen without a handle", plugin.Listen(alice.device(), nullptr, &out));
  expect("connect without a handle", plugin.Connect(alice.device(), nullptr, &out));
  expect("accept on NULL", plugin.Accept(nullptr, &out));
  expect("regMr on NULL", plugin.Register(nullptr, &word, 4, nccl::kPtrHost, &out));
  expect("isend on NULL", plugin.Send(nullptr, &word, 4, nullptr, &out));
  expect("isend from NULL", plugin.Send(sending, nullptr, 4, nullptr, &out));
  expect("isend with nowhere for its request", plugin.Send(sending, &word, 4, nullptr, nullptr));
  expect("isend on a recvComm", plugin.Send(connection.receiver->comm(), &word, 4, nullptr, &out));
  expect("irecv on a sendComm", plugin.Receive(sending, &word, 4, nullptr, &out));
  expect("test of NULL", plugin.Test(nullptr, &word, nullptr));
}

// NCCL may close null comms after a failed setup. An error would make it skip the other comms.
void ReleasesNull(Rank& alice, Rank&) {
  Plugin& plugin = alice.plugin();
  RequireOk("closeSend", plugin.CloseSend(nullptr));
  RequireOk("closeRecv", plugin.CloseReceive(nullptr));
  RequireOk("closeListen", plugin.CloseListen(nullptr));
  RequireOk("deregMr", plugin.Deregister(nullptr, nullptr));
}

void EmptyWithoutBuffer(Rank& alice, Rank& bob) {
  const Connection connection(alice, bob, kKiB);
  void* send = nullptr;
  void* receive = nullptr;
  Await("isend and irecv to return requests", [&] {
    void* sending = connection.sender->comm();
    void* receiving = connection.receiver->comm();
    if (!send) RequireOk("isend", alice.plugin().Send(sending, nullptr, 0, nullptr, &send));
    if (!receive)
      RequireOk("irecv", bob.plugin().Receive(receiving, nullptr, 0, nullptr, &receive));
    return send != nullptr && receive != nullptr;
  });
  Require(connection.sender->Complete(send) == 0, "an empty send was reported with a size");
  ExpectMessage(*connection.receiver, receive, 0, 0, 0);
}

}  // namespace

std::vector<Case> BadInputCases() {
  using enum Sides;
  return {
      {"promise.garbage-handle", "connect refuses an invalid handle",
       RunThenCheckUsable<GarbageHandle>, kOne},
      {"promise.closed-listener", "connect fails if the listener has closed",
       RunThenCheckUsable<ClosedListener>, kOne},
      {"promise.second-connect", "A listener takes one connect and one accept",
       RunThenCheckUsable<SecondConnect>, kOne},
      {"promise.bad-device", "A device that does not exist is refused",
       RunThenCheckUsable<NoSuchDevice>, kOne},
      {"promise.long-send", "A send that is longer than its receive fails only that receive",
       RunThenCheckUsable<LongSend>, kOne},
      {"promise.long-send-in-group", "The same within a grouped receive",
       RunThenCheckUsable<LongSendInGroup>, kOne},
      {"promise.large-group", "A group beyond maxRecvs is refused", RunThenCheckUsable<LargeGroup>,
       kOne},
      {"promise.bad-buffer", "A buffer that is too large or not registered is refused",
       RunThenCheckUsable<BadBuffer>, kOne},
      {"promise.bad-memory", "regMr and deregMr refuse what they cannot serve",
       RunThenCheckUsable<BadMemory>, kOne},
      {"promise.null-arguments", "NULL, or the wrong kind of comm, is refused",
       RunThenCheckUsable<NullArguments>, kOne},
      {"promise.null-release", "Closing or deregistering NULL succeeds",
       RunThenCheckUsable<ReleasesNull>, kOne},
      {"promise.empty-without-buffer", "An empty message needs neither buffer nor handle",
       RunThenCheckUsable<EmptyWithoutBuffer>, kOne},
  };
}

}  // namespace weft::check
