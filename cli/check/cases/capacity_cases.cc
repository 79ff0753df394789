// Capacity and robustness beyond what NCCL normally needs.

#include <algorithm>
#include <deque>
#include <filesystem>
#include <random>
#include <thread>

#include "cli/check/cases/groups.h"
#include "cli/check/cases/traffic.h"
#include "cli/driver/child_process.h"

namespace weft::check {
namespace {

void AppliesBackPressure(CaseSide& side) {
  // Too large to complete inside isend, in which case the send would use no request slot.
  constexpr size_t kSize = 17 * kKiB;
  const size_t group = SkipUnlessMaxRecvs(1, side.rank());
  const size_t post_limit = std::max<size_t>(300, 32 * group + 1);
  for (const bool sending : {true, false}) {
    const Connection connection(side.rank(), side.second_rank(), kSize);
    TestComm& full = sending ? *connection.sender : *connection.receiver;
    TestComm& other = sending ? *connection.receiver : *connection.sender;
    std::vector<void*> requests;
    for (void* request = sending ? PostEarlySend(full, 0, kSize, 1) : full.Post(0, kSize);
         request != nullptr && requests.size() < post_limit;) {
      requests.push_back(request);
      RequireOk(full.post_call_name(), full.TryPost(0, kSize, &request));
    }
    if (requests.size() < 32 * (sending ? group : 1) || requests.size() == post_limit) {
      Fail(absl::StrCat(full.post_call_name(), " took ", requests.size(), " requests",
                        requests.size() == post_limit ? " and did not push back" : " and no more"));
    }
    for (void* request : requests) {
      void* counterpart = other.Post(0, kSize);
      Await("a message to arrive", [&] {
        if (request != nullptr && full.Test(request)) request = nullptr;
        if (counterpart != nullptr && other.Test(counterpart)) counterpart = nullptr;
        return request == nullptr && counterpart == nullptr;
      });
    }
    connection.ExpectTransfer(8);
  }
}

void RunBesideBlockedComms(Rank& alice, Rank& bob, size_t size) {
  std::deque<Connection> waiting;
  std::vector<void*> sends;
  for (size_t comm = 0; comm < 32; ++comm) {
    TestComm& sender = *waiting.emplace_back(alice, bob, 8 * size).sender;
    for (size_t i = 0; i < 8; ++i)
      sends.push_back(PostEarlySend(sender, i * size, size, sends.size()));
  }

  const Connection active(alice, bob, 256 * kKiB);
  const Connection back(bob, alice, kKiB);
  for (uint64_t i = 0; i < 200; ++i) {
    active.ExpectTransfer(i % 10 == 0 ? 256 * kKiB : 100, i);
    back.ExpectTransfer(100, i);
  }

  for (size_t comm = waiting.size(); comm-- != 0;) {
    TestComm& receiver = *waiting[comm].receiver;
    std::array<void*, 8> receives{};
    for (size_t i = 0; i < 8; ++i) receives[i] = receiver.Post(i * size, size);
    for (size_t i = 0; i < 8; ++i) {
      waiting[comm].sender->Complete(sends[comm * 8 + i]);
      ExpectMessage(receiver, receives[i], i * size, size, comm * 8 + i);
    }
  }
}

void KeepsCommsIndependent(CaseSide& side) {
  for (const size_t size : {size_t{64}, 4 * kKiB, 128 * kKiB}) {
    RunBesideBlockedComms(side.rank(), side.second_rank(), size);
  }
}

void RunTagsAhead(const Connection& connection, size_t max_group_size, size_t slot,
                  bool sends_first) {
  std::mt19937 random(3);
  const auto size_at = [slot](const RecvSlot& recv_slot) {
    return recv_slot.offset / slot * 7919 % (slot / 2);
  };
  std::vector<std::vector<RecvSlot>> groups(32);
  std::vector<RecvSlot> recv_slots;
  for (auto& group : groups) {
    // One round fills the comm with maximum-size groups. The other uses random group sizes.
    const size_t count = sends_first ? max_group_size : 1 + random() % max_group_size;
    while (group.size() < count) {
      group.push_back({recv_slots.size() * slot, slot, static_cast<int>(random() % 6) * 1000});
      recv_slots.push_back(group.back());
    }
  }
  std::ranges::stable_sort(recv_slots, std::greater(), &RecvSlot::tag);
  std::vector<void*> sends;
  std::vector<void*> receives;
  for (const bool sending : {sends_first, !sends_first}) {
    for (size_t i = 0; sending && i < recv_slots.size(); ++i) {
      const RecvSlot& recv_slot = recv_slots[i];
      sends.push_back(PostEarlySend(*connection.sender, recv_slot.offset, size_at(recv_slot),
                                    recv_slot.offset, recv_slot.tag));
    }
    for (size_t i = 0; !sending && i < groups.size(); ++i) {
      receives.push_back(connection.receiver->PostGroup(groups[i]));
    }
  }
  for (void* send : sends) connection.sender->Complete(send);
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto sizes = connection.receiver->CompleteGroup(receives[i], groups[i].size());
    for (size_t j = 0; j < sizes.size(); ++j) {
      const RecvSlot& recv_slot = groups[i][j];
      Require(sizes[j] == size_at(recv_slot) &&
                  connection.receiver->HasPattern(recv_slot.offset, sizes[j], recv_slot.offset),
              "a buffer got another message than its tag's next");
    }
  }
}

void LetsTagsRunAhead(CaseSide& side) {
  constexpr size_t kSlot = 48 * kKiB;
  const size_t max_group_size = SkipUnlessMaxRecvs(2, side.second_rank());
  const Connection connection(side.rank(), side.second_rank(), 32 * max_group_size * kSlot);
  for (const bool sends_first : {true, false})
    RunTagsAhead(connection, max_group_size, kSlot, sends_first);
}

void BypassesAWaitingGroup(CaseSide& side) {
  SkipUnlessMaxRecvs(2, side.rank());
  const Connection connection(side.rank(), side.rank(), kKiB);
  TestComm& sender = *connection.sender;
  TestComm& receiver = *connection.receiver;
  void* stuck = receiver.PostGroup({{0, 8, 1}, {8, 8, 0}});
  CompleteEarlySend(sender, 8, 0);
  for (uint64_t i = 1; i < 1000; ++i) {
    void* receive = receiver.Post(16, 8);
    sender.Complete(sender.Send(0, 8, i));
    ExpectMessage(receiver, receive, 16, 8, i);
  }
  sender.Complete(sender.Send(0, 0, 0, 1));
  Require(
      receiver.CompleteGroup(stuck, 2) == std::vector<size_t>{0, 8} && receiver.HasPattern(8, 8, 0),
      "the group that waited got other messages than its own");
}

void SupportsEveryVersion(CaseSide& side) {
  Rank& chosen = side.rank();
  int others = 0;
  for (int version = Plugin::kMinVersion; version <= Plugin::kMaxVersion; ++version) {
    const auto loaded = Plugin::Load(side.target().path, version);
    if (!loaded.ok() || (*loaded)->version() != version) continue;
    others += version != chosen.plugin().version() ? 1 : 0;
    const auto rank = side.NewRank(version);
    Connection(*rank, *rank, kMiB).ExpectTransfer(kMiB);
    Connection(*rank, chosen, kMiB).ExpectTransfer(300);
    Connection(chosen, *rank, kMiB).ExpectTransfer(0);
  }
  if (others == 0) Skip("it has one version");
}

size_t CountEntries(const char* directory) {
  return static_cast<size_t>(std::distance(std::filesystem::directory_iterator(directory), {}));
}

// Calls finalize with a pending connect, listeners, comms, an MR and a receive still open.
void FinalizeWithOpenResources(CaseSide& side, const TestBuffer& buffer) {
  const auto alice = side.NewRank();
  const auto bob = side.NewRank();
  Connection(*alice, *bob, kKiB).ExpectTransfer(100);
  Plugin& plugin = bob->plugin();
  void* sending = nullptr;
  void* receiving = nullptr;
  ListenResult unfinished = alice->Listen();
  RequireOk("connect", plugin.Connect(bob->device(), &unfinished.handle, &sending));
  ListenResult listening = bob->Listen();
  sending = nullptr;
  Await("connect and accept to return comms", [&] {
    if (sending == nullptr) {
      RequireOk("connect", alice->plugin().Connect(alice->device(), &listening.handle, &sending));
    }
    if (receiving == nullptr) RequireOk("accept", plugin.Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  void* mhandle = nullptr;
  void* request = nullptr;
  RequireOk("regMr", buffer.Register(plugin, receiving, &mhandle));
  RequireOk("irecv", plugin.Receive(receiving, buffer.address(), kKiB, mhandle, &request));
}

void LeaksNothing(CaseSide& side) {
  // Libraries keep a few descriptors and threads from their first use on.
  {
    const auto rank = side.NewRank();
    SkipUnlessVersion(11, *rank);
    Connection(*rank, *rank, kKiB).ExpectTransfer(8);
  }
  const size_t descriptors = CountEntries("/proc/self/fd");
  const size_t threads = CountEntries("/proc/self/task");
  const TestBuffer buffer(kKiB);
  for (int round = 0; round < 5; ++round) FinalizeWithOpenResources(side, buffer);
  if (const size_t now = CountEntries("/proc/self/fd"); now > descriptors) {
    Fail(absl::StrCat(now - descriptors, " descriptors stayed open after finalize"));
  }
  // A joined thread may stay listed for a moment.
  Await("the plugin's threads to end", [&] { return CountEntries("/proc/self/task") <= threads; });
}

void SurvivesFork(CaseSide& side) {
  const Connection connection(side.rank(), side.second_rank(), kMiB);
  void* receive = connection.receiver->Post(0, kMiB);
  const auto in_child = [](absl::FunctionRef<void()> body) {
    auto child = RequireOk(driver::ChildProcess::Fork([body] {
      body();
      return absl::OkStatus();
    }));
    RequireOk(Annotate("after a fork", child.Await(Duration::max())));
  };
  in_child([] {});
  in_child([&] {
    connection.sender->Close();
    connection.receiver->Close();
  });
  in_child([&] {
    // Some NICs are unusable after fork. Init must then fail with a warning, rather than time out.
    const auto plugin = RequireOk(Plugin::Load(side.target().path, side.rank().plugin().version()));
    if (plugin->Init(&CaptureLog) != Result::kSuccess) {
      return ExpectWarning("an init that fails in a child", {"fork"});
    }
    const auto own = side.NewRank();
    Connection(*own, *own, kKiB).ExpectTransfer(100);
  });
  connection.sender->Complete(connection.sender->Send(0, kMiB, 9));
  ExpectMessage(*connection.receiver, receive, 0, kMiB, 9);
}

void SurvivesExit(CaseSide& side) {
  Rank& rank = side.rank();
  const Connection connection(rank, rank, kKiB);
  void* unmatched = connection.receiver->Post(0, 8);
  std::thread([&rank, unmatched] {
    for (int done = 0; done == 0;) rank.plugin().Test(unmatched, &done, nullptr);
  }).detach();
  Connection(rank, rank, kKiB).ExpectTransfer(8);
  side.Exit();
}

}  // namespace

std::vector<Case> CapacityCases() {
  using enum Sides;
  using enum Isolation;
  return {
      {"promise.back-pressure", "A comm holds 32 requests per tag, then pushes back without error",
       AppliesBackPressure, kOne},
      {"promise.independent-comms", "Sends that wait on 32 comms do not stall a 33rd",
       KeepsCommsIndependent, kOne},
      {"promise.tags-run-ahead", "Each tag fills its buffers in order, however far ahead it runs",
       LetsTagsRunAhead, kOne},
      {"promise.waiting-group", "A group that waits for a tag holds up no later receive",
       BypassesAWaitingGroup, kOne},
      {"promise.every-version",
       "Each ABI version interoperates with itself and with the chosen one", SupportsEveryVersion,
       kOne, kProcesses},
      {"promise.no-leaks", "finalize reclaims what is still open, with its threads and descriptors",
       LeaksNothing, kOne, kProcesses},
      {"promise.fork", "A forked child can exit, close or start afresh without harm", SurvivesFork,
       kOne, kProcesses},
      {"promise.exit", "A process may exit while a thread is in the plugin", SurvivesExit, kOne,
       kProcesses},
  };
}

}  // namespace weft::check
