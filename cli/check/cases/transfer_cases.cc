// What NCCL requires of data transfers between two healthy ranks.

#include <algorithm>
#include <bit>
#include <fstream>

#include "cli/check/cases/flow.h"
#include "cli/check/cases/groups.h"
#include "core/units.h"

namespace weft::check {
namespace {

// One side posts and tests before the other side makes any call.
void WithHeadStart(Side& side, End& end, bool sender_first, const Plan& plan) {
  Flow flow(end, plan);
  for (int i = 0; i < 20 && side.sends() == sender_first; ++i) flow.Step();
  side.Meet();
  flow.Finish();
}

template <bool kSenderFirst>
void CarriesEverySize(Side& side) {
  const auto end = side.Join(6 * kMiB);
  for (const size_t size : TellingSizes()) {
    WithHeadStart(side, *end, kSenderFirst, {.size = size, .seed = size});
  }
  side.Meet();
}

void ReportsShortSends(Side& side) {
  Plan plan = EverySize();
  plan.size += 100;
  plan.roomy = true;
  const auto end = side.Join(plan.buffer_size());
  for (const size_t size : TellingSizes()) {
    plan.count = 1;
    plan.size_of = [size](size_t) { return size; };
    WithHeadStart(side, *end, ++plan.seed % 2 == 0, plan);
  }
  side.Meet();
}

void CarriesEmptyMessages(Side& side) {
  for (const bool roomy : {false, true}) {
    Transfer(side, {.count = 48,
                    .size = 100,
                    .size_of = [](size_t i) -> size_t { return i % 5 == 4 ? 100 : 0; },
                    .roomy = roomy});
  }
}

void CarriesBothWays(Side& side) {
  const Plan plan = EverySize();
  const auto there = side.Join(plan.buffer_size());
  Flow(*there, {.size = 8}).Finish();
  const auto back = side.Join(side.rank(), !side.sends(), plan.buffer_size());
  std::vector<Flow> flows = {Flow(*there, plan), Flow(*back, plan)};
  FinishAll(flows);
  side.Meet();
}

void KeepsOrder(Side& side) {
  Transfer(side, {.count = 1000,
                  .size = 100 * kKiB,
                  .size_of = [](size_t i) { return i % 13 == 0 ? 100 * kKiB - i : i * 31 % 300; },
                  .roomy = true});
}

void HoldsEnoughRequests(Side& side) {
  const Plan plan{.count = 96,
                  .size = 64 * kKiB,
                  .depth = side.rank().plugin().version() == 6 ? size_t{8} : size_t{32}};
  const auto end = side.Join(plan.buffer_size());
  for (const bool sender_first : {true, false}) WithHeadStart(side, *end, sender_first, plan);
  side.Meet();
}

// Sends more than socket buffers hold, so that a send reported done too early delivers bad data.
void IsDoneWithSendBuffers(Side& side) {
  const Plan plan{.count = 8, .size = 2 * kMiB};
  const auto end = side.Join(plan.buffer_size());
  WithHeadStart(side, *end, true, plan);
  side.Meet();
}

void IsDoneWithReceiveBuffers(Side& side) {
  const Plan plan{.count = 24, .size = 512 * kKiB};
  const auto end = side.Join(plan.buffer_size());
  WithHeadStart(side, *end, false, plan);
  side.Meet();
}

// NCCL's threads sleep when they have nothing outstanding.
void NeedsNoCallAfterDone(Side& side) {
  for (const size_t size : {size_t{8}, 64 * kKiB, kMiB}) {
    const Plan plan{.count = 4, .size = size};
    const auto end = side.Join(plan.buffer_size());
    for (const bool sender_first : {true, false}) {
      WithHeadStart(side, *end, sender_first, plan);
      side.Meet();
    }
  }
}

// NCCL's bootstrap tags each message with its step, and starts again from 0.
void TakesManyTags(Side& side) {
  const int lowest = Pedantic() ? -5 : 0;
  Transfer(side, {.count = 2100,
                  .size = 20 * kKiB,
                  .size_of = [](size_t i) { return i % 11 == 0 ? 20 * kKiB : 40; },
                  .tag_of = [lowest](size_t i) { return static_cast<int>(i % 700) + lowest; }});
}

void TakesNullForSizes(Side& side) {
  const auto end = side.Join(kKiB);
  void* request = side.sends() ? end->Send(0, 200, 1) : end->Post(0, 200);
  Await("a message to arrive", [&] {
    int done = 0;
    Succeed("test", end->plugin().Test(request, &done, nullptr));
    return done != 0;
  });
  Require(end->Holds(0, 200, 1), "the message arrived with other bytes");
  side.Meet();
}

// With this hint a receive may complete early. Its data must then arrive with no further call.
void TakesTheCompletionHint(Side& side) {
  NeedVersion(9, side.rank());
  const auto end = side.Join(kKiB);
  if (side.sends()) {
    end->Complete(end->Send(0, kKiB, 1));
  } else {
    void* const hint = std::bit_cast<void*>(uintptr_t{1});
    void* request = nullptr;
    Await("irecv to give a request", [&] {
      request = hint;
      Succeed("irecv",
              end->plugin().Receive(end->comm(), end->address(), kKiB, end->memory(), &request));
      Require(request != hint, "irecv left the hint in *request");
      return request != nullptr;
    });
    end->Complete(request);
    Await("the bytes of a receive that is done", [&] { return end->Holds(0, kKiB, 1); });
  }
  side.Meet();
}

void RegistersOnePoolOften(Side& side) {
  const Plan plan{.size = 64 * kKiB};
  const auto end = side.Join(plan.buffer_size());
  for (const bool sender_first : {true, false}) {
    Flow flow(*end, plan);
    if (side.sends() == sender_first) flow.Step();
    for (const size_t size : {end->bytes().size(), 4 * kKiB}) {
      void* again = nullptr;
      Succeed("regMr", end->block().Register(end->plugin(), end->comm(), 0, size, &again));
      Require(!Pedantic() || (again != nullptr && again != end->memory()),
              "a registration has no handle of its own");
      Succeed("deregMr", end->plugin().Deregister(end->comm(), again));
    }
    side.Meet();
    flow.Finish();
  }
  side.Meet();
}

// Tries each tag in turn, as NCCL does, since a plugin may refuse all but the tag that it expects.
void SendGroup(End& sender, const std::vector<Place>& places) {
  std::vector<void*> requests(places.size());
  for (const Place& place : places) sender.Fill(place.offset, place.size, place.offset);
  size_t left = places.size();
  std::vector<bool> done(left);
  Await("a send to end", [&] {
    for (size_t i = places.size(); i-- != 0;) {
      if (requests[i] == nullptr) {
        Succeed("isend",
                sender.TryPost(places[i].offset, places[i].size, &requests[i], places[i].tag));
      } else if (const auto finished = done[i] ? std::nullopt : sender.Test(requests[i])) {
        Succeed("test", finished->result);
        done[i] = true;
        --left;
      }
    }
    return left == 0;
  });
}

void ExpectGroup(End& receiver, void* request, const std::vector<Place>& sent) {
  const std::vector<size_t> sizes = receiver.CompleteGroup(request, sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    const std::string buffer = absl::StrCat("buffer ", i + 1, " of ", sent.size());
    if (sizes[i] != sent[i].size) {
      Fail(absl::StrCat(buffer, " was sent ", sent[i].size, " bytes, but reported ", sizes[i]));
    }
    if (!receiver.Holds(sent[i].offset, sent[i].size, sent[i].offset)) {
      Fail(absl::StrCat(buffer, " held other bytes when its group was done"));
    }
  }
}

void FillsGroupsByTag(Side& side) {
  constexpr size_t kSlot = 48 * kKiB;
  const size_t largest = NeedGroupsOf(2, side.rank());
  const auto end = side.Join(largest * kSlot);
  for (size_t count = largest; count != 0; --count) {
    std::vector<Place> sent;
    std::vector<Place> room;
    for (size_t i = 0; i < count; ++i) {
      const auto tag = static_cast<int>((i + 1) % count * 3);
      sent.push_back({i * kSlot + count, (count * 8 + i) * 7919 % (kSlot / 2), tag});
      room.push_back({sent.back().offset, kSlot / 2, tag});
    }
    side.sends() ? SendGroup(*end, sent) : ExpectGroup(*end, end->PostGroup(room), sent);
  }
  side.Meet();
}

// A plugin may delay a group's sends until all are posted, so the first send need not complete.
void EndsAGroupWithItsLast(Side& side) {
  NeedGroupsOf(2, side.rank());
  const std::vector<Place> group = {{8, 90 * kKiB, 7}, {100 * kKiB, 10, 3}};
  const auto end = side.Join(kMiB);
  const auto send = [&](const Place& place) {
    return end->Send(place.offset, place.size, place.offset, place.tag);
  };
  void* request = side.sends() ? send(group[1]) : end->PostGroup(group);
  std::array<int, 64> sizes{};
  int done = 0;
  const auto test = [&] {
    for (int i = 0; i < 100 && done == 0; ++i) {
      Succeed("test", end->plugin().Test(request, &done, sizes.data()));
    }
  };
  if (side.sends()) test();
  side.Meet();
  if (!side.sends()) test();
  Require(side.sends() || done == 0, "a group was done before its last message was sent");
  side.Meet();
  if (side.sends()) {
    void* last = send(group[0]);
    if (done == 0) end->Complete(request);
    end->Complete(last);
  } else {
    ExpectGroup(*end, request, group);
  }
  side.Meet();
}

size_t AvailableMemory() {
  size_t bytes = SIZE_MAX;
  // The file holds "max" if there is no limit.
  if (size_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = limit;
  std::ifstream lines("/proc/meminfo");
  size_t kibibytes = 0;
  for (std::string word; lines >> word;) {
    if (word == "MemAvailable:" && lines >> kibibytes) return std::min(bytes, kibibytes * kKiB);
  }
  return bytes;
}

void CarriesTheLargest(Side& side) {
  const Properties properties = side.rank().Properties();
  // NCCL sends more than a slice of its staging buffer only from a registered user buffer on a GPU.
  const bool takes_any = Pedantic() || (properties.memory_kinds & nccl::kCudaMemory) != 0;
  size_t size = takes_any ? side.subject().largest_message : 16 * kMiB;
  if (properties.max_p2p_bytes != 0) size = std::min(size, properties.max_p2p_bytes);
  if (AvailableMemory() < 3 * size) {
    Skip(absl::StrCat("it needs ", FormatSize(3 * size), " of free memory"));
  }
  const auto end = side.Join(size);
  if (side.sends()) {
    end->Complete(end->Send(0, size, 1));
  } else {
    ExpectMessage(*end, end->Post(0, size), 0, size, 1);
  }
  side.Meet();
}

}  // namespace

std::vector<Case> TransferCases() {
  using enum Sides;
  return {
      {"abi.receive-first", "Every size arrives, and touches nothing else", CarriesEverySize<false>,
       kTwo},
      {"abi.send-first", "The same when isend comes before irecv", CarriesEverySize<true>, kTwo},
      {"abi.short-send", "test gives the size that was sent, not that of the buffer",
       ReportsShortSends, kTwo},
      {"abi.empty", "A message of no bytes uses up a receive", CarriesEmptyMessages, kTwo},
      {"abi.both-ways", "Two ranks can send to each other at once", CarriesBothWays, kTwo},
      {"abi.order", "Large and small messages fill receives in order", KeepsOrder, kTwo},
      {"abi.depth", "32 requests at once (8 under v6) get no error", HoldsEnoughRequests, kTwo},
      {"abi.send-done", "The buffer of a send that is done may be overwritten",
       IsDoneWithSendBuffers, kTwo},
      {"abi.receive-done", "A receive that is done has all its bytes, and gets no more",
       IsDoneWithReceiveBuffers, kTwo},
      {"abi.idle-after-done", "The peer finishes though a side that is done makes no call",
       NeedsNoCallAfterDone, kTwo},
      {"abi.tags", "Hundreds of tags may come and come again", TakesManyTags, kTwo},
      {"abi.null-sizes", "test takes NULL for the sizes", TakesNullForSizes, kTwo},
      {"abi.optional-completion", "irecv takes or ignores the hint in *request",
       TakesTheCompletionHint, kTwo},
      {"abi.registration", "One pool may be registered again, and released during traffic",
       RegistersOnePoolOften, kTwo},
      {"abi.group-tags", "Tags pick the buffers of a grouped receive", FillsGroupsByTag, kTwo},
      {"abi.group-done", "A grouped receive is done only with its last message",
       EndsAGroupWithItsLast, kTwo},
      {"abi.largest", "1 GiB arrives; without GPUDirect 16 MiB, and at most maxP2pBytes",
       CarriesTheLargest, kTwo},
  };
}

}  // namespace weft::check
