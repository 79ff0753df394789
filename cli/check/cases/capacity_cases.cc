// Capacity and robustness beyond what NCCL normally needs.

#include <algorithm>
#include <deque>
#include <filesystem>
#include <random>
#include <thread>

#include "cli/check/cases/flow.h"
#include "cli/check/cases/groups.h"
#include "cli/driver/child.h"

namespace weft::check {
namespace {

void PushesBack(Side& side) {
  // Too large to complete inside isend, in which case the send would use no request slot.
  constexpr size_t kSize = 17 * kKiB;
  const size_t group = NeedGroupsOf(1, side.rank());
  const size_t beyond = std::max<size_t>(300, 32 * group + 1);
  for (const bool sending : {true, false}) {
    const Connection connection(side.rank(), side.second_rank(), kSize);
    End& full = sending ? *connection.sender : *connection.receiver;
    End& other = sending ? *connection.receiver : *connection.sender;
    std::vector<void*> requests;
    for (void* request = sending ? SendAhead(full, 0, kSize, 1) : full.Post(0, kSize);
         request != nullptr && requests.size() < beyond;) {
      requests.push_back(request);
      Succeed(full.posting_call(), full.TryPost(0, kSize, &request));
    }
    if (requests.size() < 32 * (sending ? group : 1) || requests.size() == beyond) {
      Fail(absl::StrCat(full.posting_call(), " took ", requests.size(), " requests",
                        requests.size() == beyond ? " and did not push back" : " and no more"));
    }
    for (void* request : requests) {
      void* counterpart = other.Post(0, kSize);
      Await("a message to arrive", [&] {
        if (request != nullptr && full.Test(request)) request = nullptr;
        if (counterpart != nullptr && other.Test(counterpart)) counterpart = nullptr;
        return request == nullptr && counterpart == nullptr;
      });
    }
    connection.Carry(8);
  }
}

void WaitOnManyComms(Rank& alice, Rank& bob, size_t size) {
  std::deque<Connection> waiting;
  std::vector<void*> sends;
  for (size_t comm = 0; comm < 32; ++comm) {
    End& sender = *waiting.emplace_back(alice, bob, 8 * size).sender;
    for (size_t i = 0; i < 8; ++i) sends.push_back(SendAhead(sender, i * size, size, sends.size()));
  }

  const Connection free(alice, bob, 256 * kKiB);
  const Connection back(bob, alice, kKiB);
  for (uint64_t i = 0; i < 200; ++i) {
    free.Carry(i % 10 == 0 ? 256 * kKiB : 100, i);
    back.Carry(100, i);
  }

  for (size_t comm = waiting.size(); comm-- != 0;) {
    End& receiver = *waiting[comm].receiver;
    std::array<void*, 8> receives{};
    for (size_t i = 0; i < 8; ++i) receives[i] = receiver.Post(i * size, size);
    for (size_t i = 0; i < 8; ++i) {
      waiting[comm].sender->Complete(sends[comm * 8 + i]);
      ExpectMessage(receiver, receives[i], i * size, size, comm * 8 + i);
    }
  }
}

void KeepsCommsApart(Side& side) {
  for (const size_t size : {size_t{64}, 4 * kKiB, 128 * kKiB}) {
    WaitOnManyComms(side.rank(), side.second_rank(), size);
  }
}

void RunTagsAhead(const Connection& connection, size_t largest, size_t slot, bool sends_first) {
  std::mt19937 random(3);
  const auto size_at = [slot](const Place& place) {
    return place.offset / slot * 7919 % (slot / 2);
  };
  std::vector<std::vector<Place>> groups(32);
  std::vector<Place> places;
  for (auto& group : groups) {
    // One round fills the comm with maximum-size groups. The other uses random group sizes.
    const size_t count = sends_first ? largest : 1 + random() % largest;
    while (group.size() < count) {
      group.push_back({places.size() * slot, slot, static_cast<int>(random() % 6) * 1000});
      places.push_back(group.back());
    }
  }
  std::ranges::stable_sort(places, std::greater(), &Place::tag);
  std::vector<void*> sends;
  std::vector<void*> receives;
  for (const bool sending : {sends_first, !sends_first}) {
    for (size_t i = 0; sending && i < places.size(); ++i) {
      const Place& place = places[i];
      sends.push_back(
          SendAhead(*connection.sender, place.offset, size_at(place), place.offset, place.tag));
    }
    for (size_t i = 0; !sending && i < groups.size(); ++i) {
      receives.push_back(connection.receiver->PostGroup(groups[i]));
    }
  }
  for (void* send : sends) connection.sender->Complete(send);
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto sizes = connection.receiver->CompleteGroup(receives[i], groups[i].size());
    for (size_t j = 0; j < sizes.size(); ++j) {
      const Place& place = groups[i][j];
      Require(sizes[j] == size_at(place) &&
                  connection.receiver->Holds(place.offset, sizes[j], place.offset),
              "a buffer got another message than its tag's next");
    }
  }
}

void LetsTagsRunAhead(Side& side) {
  constexpr size_t kSlot = 48 * kKiB;
  const size_t largest = NeedGroupsOf(2, side.second_rank());
  const Connection connection(side.rank(), side.second_rank(), 32 * largest * kSlot);
  for (const bool sends_first : {true, false})
    RunTagsAhead(connection, largest, kSlot, sends_first);
}

void PassesAWaitingGroup(Side& side) {
  NeedGroupsOf(2, side.rank());
  const Connection connection(side.rank(), side.rank(), kKiB);
  End& sender = *connection.sender;
  End& receiver = *connection.receiver;
  void* stuck = receiver.PostGroup({{0, 8, 1}, {8, 8, 0}});
  FinishAhead(sender, 8, 0);
  for (uint64_t i = 1; i < 1000; ++i) {
    void* receive = receiver.Post(16, 8);
    sender.Complete(sender.Send(0, 8, i));
    ExpectMessage(receiver, receive, 16, 8, i);
  }
  sender.Complete(sender.Send(0, 0, 0, 1));
  Require(receiver.CompleteGroup(stuck, 2) == std::vector<size_t>{0, 8} && receiver.Holds(8, 8, 0),
          "the group that waited got other messages than its own");
}

void SpeaksEveryVersion(Side& side) {
  Rank& chosen = side.rank();
  int others = 0;
  for (int version = Plugin::kOldestVersion; version <= Plugin::kNewestVersion; ++version) {
    const auto table = Plugin::Load(side.subject().path, version);
    if (!table.ok() || (*table)->version() != version) continue;
    others += version != chosen.plugin().version() ? 1 : 0;
    const auto rank = side.NewRank(version);
    Connection(*rank, *rank, kMiB).Carry(kMiB);
    Connection(*rank, chosen, kMiB).Carry(300);
    Connection(chosen, *rank, kMiB).Carry(0);
  }
  if (others == 0) Skip("it has one version");
}

size_t EntriesIn(const char* folder) {
  return static_cast<size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

// Calls finalize with a pending connect, listeners, comms, an MR and a receive still open.
void FinalizeUntidily(Side& side, const Block& buffer) {
  const auto alice = side.NewRank();
  const auto bob = side.NewRank();
  Connection(*alice, *bob, kKiB).Carry(100);
  Plugin& plugin = bob->plugin();
  void* sending = nullptr;
  void* receiving = nullptr;
  Listening unfinished = alice->Listen();
  Succeed("connect", plugin.Connect(bob->device(), &unfinished.handle, &sending));
  Listening listening = bob->Listen();
  sending = nullptr;
  Await("connect and accept to give comms", [&] {
    if (sending == nullptr) {
      Succeed("connect", alice->plugin().Connect(alice->device(), &listening.handle, &sending));
    }
    if (receiving == nullptr) Succeed("accept", plugin.Accept(listening.listener, &receiving));
    return sending != nullptr && receiving != nullptr;
  });
  void* memory = nullptr;
  void* request = nullptr;
  Succeed("regMr", buffer.Register(plugin, receiving, &memory));
  Succeed("irecv", plugin.Receive(receiving, buffer.address(), kKiB, memory, &request));
}

void LeavesNothingBehind(Side& side) {
  // Libraries keep a few descriptors and threads from their first use on.
  {
    const auto rank = side.NewRank();
    NeedVersion(11, *rank);
    Connection(*rank, *rank, kKiB).Carry(8);
  }
  const size_t descriptors = EntriesIn("/proc/self/fd");
  const size_t threads = EntriesIn("/proc/self/task");
  const Block buffer(kKiB);
  for (int round = 0; round < 5; ++round) FinalizeUntidily(side, buffer);
  if (const size_t now = EntriesIn("/proc/self/fd"); now > descriptors) {
    Fail(absl::StrCat(now - descriptors, " descriptors stayed open after finalize"));
  }
  // A joined thread may stay listed for a moment.
  Await("the plugin's threads to end", [&] { return EntriesIn("/proc/self/task") <= threads; });
}

void SurvivesFork(Side& side) {
  const Connection connection(side.rank(), side.second_rank(), kMiB);
  void* receive = connection.receiver->Post(0, kMiB);
  const auto in_child = [](absl::FunctionRef<void()> body) {
    auto child = Succeed(driver::Child::Fork([body] {
      body();
      return absl::OkStatus();
    }));
    Succeed(Annotate("after a fork", child.Await(Duration::max())));
  };
  in_child([] {});
  in_child([&] {
    connection.sender->Close();
    connection.receiver->Close();
  });
  in_child([&] {
    // Some NICs are unusable after fork. Init must then fail with a warning, rather than time out.
    const auto plugin = Succeed(Plugin::Load(side.subject().path, side.rank().plugin().version()));
    if (plugin->Init(&CaptureLog) != Result::kSuccess) {
      return ExpectWarning("an init that fails in a child", {"fork"});
    }
    const auto own = side.NewRank();
    Connection(*own, *own, kKiB).Carry(100);
  });
  connection.sender->Complete(connection.sender->Send(0, kMiB, 9));
  ExpectMessage(*connection.receiver, receive, 0, kMiB, 9);
}

void SurvivesExit(Side& side) {
  Rank& rank = side.rank();
  const Connection connection(rank, rank, kKiB);
  void* never = connection.receiver->Post(0, 8);
  std::thread([&rank, never] {
    for (int done = 0; done == 0;) rank.plugin().Test(never, &done, nullptr);
  }).detach();
  Connection(rank, rank, kKiB).Carry(8);
  side.Exit();
}

}  // namespace

std::vector<Case> CapacityCases() {
  using enum Sides;
  using enum Needs;
  return {
      {"promise.back-pressure", "A comm holds 32 requests per tag, then pushes back without error",
       PushesBack, kOne},
      {"promise.independent-comms", "Sends that wait on 32 comms do not stall a 33rd",
       KeepsCommsApart, kOne},
      {"promise.tags-run-ahead", "Each tag fills its buffers in order, however far ahead it runs",
       LetsTagsRunAhead, kOne},
      {"promise.waiting-group", "A group that waits for a tag holds up no later receive",
       PassesAWaitingGroup, kOne},
      {"promise.every-version", "Each ABI version talks to itself and to the chosen one",
       SpeaksEveryVersion, kOne, kProcesses},
      {"promise.no-leaks", "finalize reclaims what is still open, with its threads and descriptors",
       LeavesNothingBehind, kOne, kProcesses},
      {"promise.fork", "A forked child can exit, close or start afresh without harm", SurvivesFork,
       kOne, kProcesses},
      {"promise.exit", "A process may exit while a thread is in the plugin", SurvivesExit, kOne,
       kProcesses},
  };
}

}  // namespace weft::check
