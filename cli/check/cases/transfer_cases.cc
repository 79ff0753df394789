// What NCCL requires of data transfers between two healthy ranks.

#include <algorithm>
#include <bit>
#include <fstream>

#include "cli/check/cases/groups.h"
#include "cli/check/cases/traffic.h"
#include "core/units.h"

namespace weft::check {
namespace {

// One side posts and tests before the other side makes any call.
void RunWithHeadStart(CaseSide& side, TestComm& comm, bool sender_first, const TrafficPlan& plan) {
  CheckedStream stream(comm, plan);
  for (int i = 0; i < 20 && side.is_sender() == sender_first; ++i) stream.Step();
  side.Barrier();
  stream.Finish();
}

template <bool kSenderFirst>
void TransfersEverySize(CaseSide& side) {
  const auto comm = side.Connect(6 * kMiB);
  for (const size_t size : BoundarySizes()) {
    RunWithHeadStart(side, *comm, kSenderFirst, {.size = size, .seed = size});
  }
  side.Barrier();
}

void ReportsShortSends(CaseSide& side) {
  TrafficPlan plan = BoundarySizePlan();
  plan.size += 100;
  plan.max_size_recv_every = 1;
  const auto comm = side.Connect(plan.buffer_size());
  for (const size_t size : BoundarySizes()) {
    plan.count = 1;
    plan.size_of = [size](size_t) { return size; };
    RunWithHeadStart(side, *comm, ++plan.seed % 2 == 0, plan);
  }
  side.Barrier();
}

void TransfersEmptyMessages(CaseSide& side) {
  for (const size_t every : {0U, 1U}) {
    RunTransfer(side, {.count = 48,
                       .size = 100,
                       .size_of = [](size_t i) -> size_t { return i % 5 == 4 ? 100 : 0; },
                       .max_size_recv_every = every});
  }
}

void TransfersBothWays(CaseSide& side) {
  const TrafficPlan plan = BoundarySizePlan();
  const auto forward = side.Connect(plan.buffer_size());
  CheckedStream(*forward, {.size = 8}).Finish();
  const auto reverse = side.Connect(side.rank(), !side.is_sender(), plan.buffer_size());
  std::vector<CheckedStream> streams = {CheckedStream(*forward, plan),
                                        CheckedStream(*reverse, plan)};
  FinishAll(streams);
  side.Barrier();
}

void KeepsOrder(CaseSide& side) {
  RunTransfer(side,
              {.count = 1000,
               .size = 100 * kKiB,
               .size_of = [](size_t i) { return i % 13 == 0 ? 100 * kKiB - i : i * 31 % 300; },
               .max_size_recv_every = 1});
}

void HoldsEnoughRequests(CaseSide& side) {
  const TrafficPlan plan{.count = 96,
                         .size = 64 * kKiB,
                         .depth = side.rank().plugin().version() == 6 ? size_t{8} : size_t{32}};
  const auto comm = side.Connect(plan.buffer_size());
  for (const bool sender_first : {true, false}) RunWithHeadStart(side, *comm, sender_first, plan);
  side.Barrier();
}

// Sends more than socket buffers hold, so that a send reported done too early delivers bad data.
void ReleasesSendBuffers(CaseSide& side) {
  const TrafficPlan plan{.count = 8, .size = 2 * kMiB};
  const auto comm = side.Connect(plan.buffer_size());
  RunWithHeadStart(side, *comm, true, plan);
  side.Barrier();
}

void ReleasesReceiveBuffers(CaseSide& side) {
  const TrafficPlan plan{.count = 24, .size = 512 * kKiB};
  const auto comm = side.Connect(plan.buffer_size());
  RunWithHeadStart(side, *comm, false, plan);
  side.Barrier();
}

// NCCL's threads sleep when they have nothing outstanding.
void NeedsNoCallAfterDone(CaseSide& side) {
  for (const size_t size : {size_t{8}, 64 * kKiB, kMiB}) {
    const TrafficPlan plan{.count = 4, .size = size};
    const auto comm = side.Connect(plan.buffer_size());
    for (const bool sender_first : {true, false}) {
      RunWithHeadStart(side, *comm, sender_first, plan);
      side.Barrier();
    }
  }
}

// NCCL's bootstrap tags each message with its step, and starts again from 0.
void AcceptsManyTags(CaseSide& side) {
  const int lowest = IsPedantic() ? -5 : 0;
  RunTransfer(side, {.count = 2100,
                     .size = 20 * kKiB,
                     .size_of = [](size_t i) { return i % 11 == 0 ? 20 * kKiB : 40; },
                     .tag_of = [lowest](size_t i) { return static_cast<int>(i % 700) + lowest; }});
}

void AcceptsNullSizes(CaseSide& side) {
  const auto comm = side.Connect(kKiB);
  void* request = side.is_sender() ? comm->Send(0, 200, 1) : comm->Post(0, 200);
  Await("a message to arrive", [&] {
    int done = 0;
    RequireOk("test", comm->plugin().Test(request, &done, nullptr));
    return done != 0;
  });
  Require(comm->HasPattern(0, 200, 1), "the message arrived with other bytes");
  side.Barrier();
}

// With this hint a receive may complete early. Its data must then arrive with no further call.
void AcceptsCompletionHint(CaseSide& side) {
  SkipUnlessVersion(9, side.rank());
  const auto comm = side.Connect(kKiB);
  if (side.is_sender()) {
    comm->Complete(comm->Send(0, kKiB, 1));
  } else {
    void* const hint = std::bit_cast<void*>(uintptr_t{1});
    void* request = nullptr;
    Await("irecv to return a request", [&] {
      request = hint;
      RequireOk("irecv", comm->plugin().Receive(comm->comm(), comm->address(), kKiB,
                                                comm->mhandle(), &request));
      Require(request != hint, "irecv left the hint in *request");
      return request != nullptr;
    });
    comm->Complete(request);
    Await("the bytes of a receive that is done", [&] { return comm->HasPattern(0, kKiB, 1); });
  }
  side.Barrier();
}

void RegistersOnePoolOften(CaseSide& side) {
  const TrafficPlan plan{.size = 64 * kKiB};
  const auto comm = side.Connect(plan.buffer_size());
  for (const bool sender_first : {true, false}) {
    CheckedStream stream(*comm, plan);
    if (side.is_sender() == sender_first) stream.Step();
    for (const size_t size : {comm->bytes().size(), 4 * kKiB}) {
      void* again = nullptr;
      RequireOk("regMr", comm->buffer().Register(comm->plugin(), comm->comm(), 0, size, &again));
      Require(!IsPedantic() || (again != nullptr && again != comm->mhandle()),
              "a registration has no handle of its own");
      RequireOk("deregMr", comm->plugin().Deregister(comm->comm(), again));
    }
    side.Barrier();
    stream.Finish();
  }
  side.Barrier();
}

// Tries each tag in turn, as NCCL does, since a plugin may refuse all but the tag that it expects.
void SendGroup(TestComm& sender, const std::vector<RecvSlot>& recv_slots) {
  std::vector<void*> requests(recv_slots.size());
  for (const RecvSlot& recv_slot : recv_slots)
    sender.Fill(recv_slot.offset, recv_slot.size, recv_slot.offset);
  size_t left = recv_slots.size();
  std::vector<bool> done(left);
  Await("a send to complete", [&] {
    for (size_t i = recv_slots.size(); i-- != 0;) {
      if (requests[i] == nullptr) {
        RequireOk("isend", sender.TryPost(recv_slots[i].offset, recv_slots[i].size, &requests[i],
                                          recv_slots[i].tag));
      } else if (const auto outcome = done[i] ? std::nullopt : sender.Test(requests[i])) {
        RequireOk("test", outcome->result);
        done[i] = true;
        --left;
      }
    }
    return left == 0;
  });
}

void ExpectGroup(TestComm& receiver, void* request, const std::vector<RecvSlot>& sent) {
  const std::vector<size_t> sizes = receiver.CompleteGroup(request, sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    const std::string buffer = absl::StrCat("buffer ", i + 1, " of ", sent.size());
    if (sizes[i] != sent[i].size) {
      Fail(absl::StrCat(buffer, " was sent ", sent[i].size, " bytes, but reported ", sizes[i]));
    }
    if (!receiver.HasPattern(sent[i].offset, sent[i].size, sent[i].offset)) {
      Fail(absl::StrCat(buffer, " held other bytes when its group was done"));
    }
  }
}

void FillsGroupsByTag(CaseSide& side) {
  constexpr size_t kSlot = 48 * kKiB;
  const size_t max_group_size = SkipUnlessMaxRecvs(2, side.rank());
  const auto comm = side.Connect(max_group_size * kSlot);
  for (size_t count = max_group_size; count != 0; --count) {
    std::vector<RecvSlot> sent;
    std::vector<RecvSlot> posted;
    for (size_t i = 0; i < count; ++i) {
      const auto tag = static_cast<int>((i + 1) % count * 3);
      sent.push_back({i * kSlot + count, (count * 8 + i) * 7919 % (kSlot / 2), tag});
      posted.push_back({sent.back().offset, kSlot / 2, tag});
    }
    side.is_sender() ? SendGroup(*comm, sent) : ExpectGroup(*comm, comm->PostGroup(posted), sent);
  }
  side.Barrier();
}

// A plugin may delay a group's sends until all are posted, so the first send need not complete.
void CompletesGroupWithLastMessage(CaseSide& side) {
  SkipUnlessMaxRecvs(2, side.rank());
  const std::vector<RecvSlot> group = {{8, 90 * kKiB, 7}, {100 * kKiB, 10, 3}};
  const auto comm = side.Connect(kMiB);
  const auto send = [&](const RecvSlot& recv_slot) {
    return comm->Send(recv_slot.offset, recv_slot.size, recv_slot.offset, recv_slot.tag);
  };
  void* request = side.is_sender() ? send(group[1]) : comm->PostGroup(group);
  std::array<int, 64> sizes{};
  int done = 0;
  const auto test = [&] {
    for (int i = 0; i < 100 && done == 0; ++i) {
      RequireOk("test", comm->plugin().Test(request, &done, sizes.data()));
    }
  };
  if (side.is_sender()) test();
  side.Barrier();
  if (!side.is_sender()) test();
  Require(side.is_sender() || done == 0, "a group was done before its last message was sent");
  side.Barrier();
  if (side.is_sender()) {
    void* last = send(group[0]);
    if (done == 0) comm->Complete(request);
    comm->Complete(last);
  } else {
    ExpectGroup(*comm, request, group);
  }
  side.Barrier();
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

void TransfersMaxSize(CaseSide& side) {
  const Properties properties = side.rank().Properties();
  // NCCL sends more than a slice of its staging buffer only from a registered user buffer on a GPU.
  const bool any_size = IsPedantic() || (properties.ptrSupport & nccl::kPtrCuda) != 0;
  size_t size = any_size ? side.target().max_message_size : 16 * kMiB;
  if (properties.maxP2pBytes != 0) size = std::min(size, properties.maxP2pBytes);
  if (AvailableMemory() < 3 * size) {
    Skip(absl::StrCat("it needs ", FormatSize(3 * size), " of free memory"));
  }
  const auto comm = side.Connect(size);
  if (side.is_sender()) {
    comm->Complete(comm->Send(0, size, 1));
  } else {
    ExpectMessage(*comm, comm->Post(0, size), 0, size, 1);
  }
  side.Barrier();
}

}  // namespace

std::vector<Case> TransferCases() {
  using enum Sides;
  return {
      {"abi.receive-first", "Every size arrives, and touches nothing else",
       TransfersEverySize<false>, kTwo},
      {"abi.send-first", "The same when isend comes before irecv", TransfersEverySize<true>, kTwo},
      {"abi.short-send", "test reports the size that was sent, not that of the buffer",
       ReportsShortSends, kTwo},
      {"abi.empty", "A message of no bytes uses up a receive", TransfersEmptyMessages, kTwo},
      {"abi.both-ways", "Two ranks can send to each other at once", TransfersBothWays, kTwo},
      {"abi.order", "Large and small messages fill receives in order", KeepsOrder, kTwo},
      {"abi.depth", "32 requests at once (8 under v6) get no error", HoldsEnoughRequests, kTwo},
      {"abi.send-done", "The buffer of a send that is done may be overwritten", ReleasesSendBuffers,
       kTwo},
      {"abi.receive-done", "A receive that is done has all its bytes, and gets no more",
       ReleasesReceiveBuffers, kTwo},
      {"abi.idle-after-done", "The peer finishes though a side that is done makes no call",
       NeedsNoCallAfterDone, kTwo},
      {"abi.tags", "Hundreds of tags may come and come again", AcceptsManyTags, kTwo},
      {"abi.null-sizes", "test takes NULL for the sizes", AcceptsNullSizes, kTwo},
      {"abi.optional-completion", "irecv takes or ignores the hint in *request",
       AcceptsCompletionHint, kTwo},
      {"abi.registration", "One pool may be registered again, and released during traffic",
       RegistersOnePoolOften, kTwo},
      {"abi.group-tags", "Tags pick the buffers of a grouped receive", FillsGroupsByTag, kTwo},
      {"abi.group-done", "A grouped receive is done only with its last message",
       CompletesGroupWithLastMessage, kTwo},
      {"abi.largest", "1 GiB arrives; without GPUDirect 16 MiB, and at most maxP2pBytes",
       TransfersMaxSize, kTwo},
  };
}

}  // namespace weft::check
