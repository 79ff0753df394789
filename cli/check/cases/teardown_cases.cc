// Cases where a peer aborts, makes no calls, exits, or stops responding. Closing a TestComm makes
// its buffer inaccessible, so a late access crashes.

#include <cstdlib>

#include "absl/strings/match.h"
#include "cli/check/cases/case_side.h"
#include "cli/check/cases/groups.h"

namespace weft::check {
namespace {

// As many messages as Weft sends before their receives are posted, of a size that every provider
// sends eagerly.
constexpr size_t kCreditCount = 64;
constexpr size_t kSmallSize = 4 * kKiB;

void CompleteAllEarlySends(TestComm& sender) {
  for (size_t i = 0; i < kCreditCount; ++i) CompleteEarlySend(sender, kSmallSize, i);
}

void ExpectAllMessages(TestComm& receiver) {
  for (size_t i = 0; i < kCreditCount; ++i) {
    ExpectMessage(receiver, receiver.Post(0, kSmallSize), 0, kSmallSize, i);
  }
}

void DeregisteringStopsAReceive(CaseSide& side) {
  const Connection connection(side.rank(), side.second_rank(), kKiB);
  connection.receiver->Fill(0, 100, 1);
  void* receive = connection.receiver->Post(0, 100);
  connection.receiver->Deregister();
  Result result = Result::kSuccess;
  Await("the sender to get an error", [&] {
    void* send = nullptr;
    result = connection.sender->TryPost(0, 100, &send);
    if (result == Result::kSuccess && send != nullptr) {
      result = connection.sender->Await(send).result;
    }
    Require(connection.receiver->HasPattern(0, 100, 1), "a message landed in deregistered memory");
    return result != Result::kSuccess;
  });
  ExpectError("a send to that comm", result, Result::kRemoteError, {"the receiver has closed"});
  Require(connection.receiver->Await(receive).result != Result::kSuccess,
          "a receive into deregistered memory got no error");
  ExpectWarning("that receive", {"deregistered"});
}

void SenderClosesEarly(CaseSide& side) {
  const Connection connection(side.rank(), side.second_rank(), 4 * kMiB);
  CompleteEarlySend(*connection.sender, 10, 1);
  PostEarlySend(*connection.sender, 0, 4 * kMiB, 2);
  connection.sender->Close();
  void* first = connection.receiver->Post(0, 10);
  void* second = connection.receiver->Post(10, 3 * kMiB);
  ExpectError("a receive whose sender has closed", connection.receiver->Await(second).result,
              Result::kRemoteError, {"without sending this message"});
  ExpectMessage(*connection.receiver, first, 0, 10, 1);
}

// Connects to a listener that never accepts. The ABI does not guarantee that this works.
template <bool kFinalizes>
void ListenerClosesUnaccepted(CaseSide& side) {
  Rank& alice = side.rank();
  if (kFinalizes) SkipUnlessVersion(11, alice);
  auto listener_rank = side.NewRank();
  TakeWarnings();
  const ListenResult listening = listener_rank->Listen();
  const auto sender = alice.Connect(listening.handle, 2 * kMiB);
  void* send = PostEarlySend(*sender, 0, 2 * kMiB, 1);
  if (kFinalizes) {
    listener_rank.reset();
  } else {
    RequireOk("closeListen", listener_rank->plugin().CloseListen(listening.listener));
  }
  ExpectError("a send to a listener that has left", sender->Await(send).result,
              Result::kRemoteError, {"send to"});
}

// Sends more messages than tcp's unexpected-message limit, to receives that are then cancelled.
void AbortSparesOtherComms(CaseSide& side) {
  const Connection unrelated(side.rank(), side.second_rank(), kMiB);
  for (const size_t size : {size_t{200}, 8 * kKiB, 200 * kKiB}) {
    for (const bool receiver_first : {true, false}) {
      const Connection aborted(side.rank(), side.second_rank(), size);
      void* ignored = aborted.receiver->Post(0, size);
      for (int i = 0; i < 99; ++i) RequireOk("irecv", aborted.receiver->TryPost(0, size, &ignored));
      aborted.sender->Complete(aborted.sender->Post(0, size));
      unrelated.ExpectTransfer(kMiB);
      if (receiver_first) aborted.receiver->Close();
      for (int i = 0; i < 99; ++i) aborted.sender->TryPost(0, size, &ignored);
      aborted.sender->Close();
      aborted.receiver->Close();
      unrelated.ExpectTransfer(kMiB);
    }
  }
  for (const std::string& warning : TakeWarnings()) {
    if (IsPedantic() && !absl::StrContains(warning, "the receiver has closed")) Fail(warning);
  }
}

void ConnectsToAnIdleListener(CaseSide& side) {
  if (side.is_sender()) {
    const auto sender = side.Connect(kSmallSize);
    CompleteAllEarlySends(*sender);
    side.Barrier();
  } else {
    const ListenResult listening = side.rank().Listen();
    RequireOk(side.bootstrap().Write(listening.handle));
    side.Barrier();
    ExpectAllMessages(*side.rank().Accept(listening, kSmallSize));
  }
}

void DeliversForAnIdleSender(CaseSide& side) {
  constexpr size_t kLarge = 4 * kMiB;
  const auto comm = side.Connect(side.is_sender() ? 8 * kLarge : kLarge);
  for (size_t i = 0; i < 8 && side.is_sender(); ++i) PostEarlySend(*comm, i * kLarge, kLarge, i);
  side.Barrier();
  for (size_t i = 0; i < 8 && !side.is_sender(); ++i) {
    ExpectMessage(*comm, comm->Post(0, kLarge), 0, kLarge, i);
  }
  side.Barrier();
}

enum ExitMode { kExits = 0, kCloses = 1, kFinalizes = 2, kUsesV8 = 4 };

template <int kMode>
void SenderExits(CaseSide& side) {
  if (side.is_sender()) {
    constexpr bool kOld = (kMode & kUsesV8) != 0;
    if (kOld && !Plugin::Load(side.target().path, 8).ok()) Skip("it has no ABI before v9");
    const auto rank = kOld ? side.NewRank(8) : side.NewRank();
    if ((kMode & kFinalizes) != 0) SkipUnlessVersion(11, *rank);
    const auto sender = side.Connect(*rank, true, kSmallSize);
    CompleteAllEarlySends(*sender);
    if ((kMode & kCloses) != 0) sender->Close();
    if ((kMode & kFinalizes) != 0) RequireOk("finalize", rank->plugin().Finalize());
    side.Exit();
  }
  const auto receiver = side.Connect(kSmallSize);
  side.AwaitPeerExit();
  TakeWarnings();
  ExpectAllMessages(*receiver);
  if (kMode == kExits) return;
  void* beyond = receiver->Post(0, kSmallSize);
  Require(!IsPedantic() || receiver->Await(beyond).result == Result::kRemoteError,
          "a failed request does not stay failed");
  ExpectError("a receive beyond the last send", receiver->Await(beyond).result,
              Result::kRemoteError, {"receive from", "process", "closed"});
}

// On tcp the last sends complete while their data is still in the sender's process or kernel.
void CloseWaitsForDoneSends(CaseSide& side) {
  constexpr size_t kLarge = 512 * kKiB;
  const auto comm = side.Connect(side.is_sender() ? kLarge : 32 * kLarge);
  std::array<void*, 32> receives{};
  for (size_t i = 0; i < receives.size(); ++i) {
    if (side.is_sender()) {
      comm->Complete(comm->Send(0, kLarge, i));
    } else {
      receives[i] = comm->Post(i * kLarge, kLarge);
    }
  }
  if (side.is_sender()) return;
  side.AwaitPeerExit();
  for (size_t i = 0; i < receives.size(); ++i) {
    ExpectMessage(*comm, receives[i], i * kLarge, kLarge, i);
  }
}

void CloseTimesOut(CaseSide& side) {
  setenv("WEFT_PEER_TIMEOUT", "1500ms", 1);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
  const auto comm = side.Connect(kSmallSize);
  if (side.is_sender()) {
    side.FreezePeer();
    TakeWarnings();
    CompleteEarlySend(*comm, 8, 1);
    comm->Close();
    ExpectWarning("a close before the last send had arrived",
                  {"the last send to", "may not have been delivered", "WEFT_PEER_TIMEOUT"});
    side.ResumePeer();
  }
  side.Barrier();
  if (side.is_sender()) side.AwaitPeerExit();
}

void AbortsASendToAFrozenPeer(CaseSide& side) {
  constexpr size_t kHuge = 64 * kMiB;
  Rank& rank = side.rank();
  SkipUnlessVersion(11, rank);
  if (!side.is_sender()) {
    const auto comm = side.Connect(kHuge);
    const std::array receives = {comm->Post(0, kHuge), comm->Post(0, kHuge)};
    comm->Complete(receives[0]);
    side.Barrier();
    side.Barrier();
    return;
  }
  Rank& other = side.second_rank();
  const Connection unrelated(other, other, kSmallSize);
  const Connection sibling(rank, rank, kSmallSize);
  const auto sender = side.Connect(kHuge);
  // The receiver's notice of posted receives, which releases this send, also covers the next one.
  sender->Complete(sender->Post(0, 2 * kMiB));
  side.Barrier();
  side.FreezePeer();
  TakeWarnings();

  sender->Post(0, kHuge);
  sender->Close();
  if (IsPedantic()) {
    ExpectWarning("the abort", {"endpoint on", "is closed", "aborted"});
    void* request = nullptr;
    Require(sibling.sender->TryPost(0, 8, &request) == Result::kRemoteError,
            "the rank's other comms did not fail");
  }
  unrelated.ExpectTransfer(kSmallSize);
  Connection(rank, other, kSmallSize).ExpectTransfer(kSmallSize);
  side.KillPeer();
}

// tcp corrupts its own lists if a sender dies partway through an unexpected message.
void SurvivesAKilledSender(CaseSide& side) {
  const auto comm = side.Connect(kMiB);
  if (side.is_sender()) {
    void* first = PostEarlySend(*comm, 0, kMiB, 1);
    for (int i = 0; i < 31; ++i) PostEarlySend(*comm, 0, kMiB, 1);
    Require(!comm->Test(first) || !IsPedantic(), "a large message went before its receive");
    side.Barrier();
    side.Barrier();
    return;
  }
  side.Barrier();
  side.KillPeer();
  void* ignored = nullptr;
  comm->TryPost(0, kMiB, &ignored);
  comm->Close();
  Connection(side.rank(), side.rank(), kMiB).ExpectTransfer(kMiB);
}

// NCCL has no timeout here, so its kernels would spin for ever.
template <bool kKilled>
void DetectsALostPeer(CaseSide& side) {
  setenv("WEFT_PEER_TIMEOUT", "1500ms", 1);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
  const auto comm = side.Connect(kKiB);
  comm->Complete(side.is_sender() ? comm->Send(0, 8, 1) : comm->Post(0, 8));
  void* receive = side.is_sender() ? nullptr : comm->Post(0, 8);
  side.Barrier();
  if (side.is_sender()) return side.Barrier();
  TakeWarnings();
  kKilled ? side.KillPeer() : side.FreezePeer();
  Result result = Result::kSuccess;
  Await("the receive from a lost peer to fail", [&] {
    const std::optional<RequestResult> outcome = comm->Test(receive);
    if (outcome) result = outcome->result;
    return outcome.has_value();
  });
  Require(result != Result::kSuccess, "a receive from a lost peer succeeded");
  Require(!TakeWarnings().empty(), "no warning says that the peer is lost");
  if (!kKilled) side.KillPeer();
}

}  // namespace

std::vector<Case> TeardownCases() {
  using enum Sides;
  using enum Isolation;
  return {
      {"promise.deregister-stops", "deregMr stops a posted receive, and its sender is told",
       DeregisteringStopsAReceive, kOne},
      {"promise.sender-aborts", "A receive fails if its sender closes without sending it",
       SenderClosesEarly, kOne},
      {"promise.listener-closes", "A waiting send fails if its listener closes unaccepted",
       ListenerClosesUnaccepted<false>, kOne},
      {"promise.listener-finalizes", "The same if the listener's rank finalizes",
       ListenerClosesUnaccepted<true>, kOne},
      {"promise.abort-spares-others", "An abort in mid-transfer harms no other comm",
       AbortSparesOtherComms, kOne},
      {"promise.idle-listener", "connect needs no call from the listener", ConnectsToAnIdleListener,
       kTwo, kProcesses},
      {"promise.idle-sender", "Posted sends arrive though their sender makes no further call",
       DeliversForAnIdleSender, kTwo, kProcesses},
      {"promise.sender-exits", "Done sends arrive though their sender has exited",
       SenderExits<kExits>, kTwo, kProcesses},
      {"promise.sender-closes", "The same after its close, and the next receive fails",
       SenderExits<kCloses>, kTwo, kProcesses},
      {"promise.sender-finalizes", "The same after its finalize alone", SenderExits<kFinalizes>,
       kTwo, kProcesses},
      {"promise.sender-ends", "The same after both", SenderExits<kCloses | kFinalizes>, kTwo,
       kProcesses},
      {"promise.old-sender-closes", "The same after a close under ABI v8",
       SenderExits<kCloses | kUsesV8>, kTwo, kProcesses},
      {"promise.close-waits", "close waits for done sends that are still on their way",
       CloseWaitsForDoneSends, kTwo, kProcesses},
      {"promise.close-gives-up", "close gives up on a receiver that is lost, and says so",
       CloseTimesOut, kTwo, kProcesses},
      {"promise.frozen-abort", "Aborting a send to a frozen peer spares other communicators",
       AbortsASendToAFrozenPeer, kTwo, kProcesses},
      {"promise.killed-sender", "A sender that is killed with sends waiting harms no other comm",
       SurvivesAKilledSender, kTwo, kProcesses},
      {"promise.dead-peer", "A receive fails when its sender is killed", DetectsALostPeer<true>,
       kTwo, kProcesses},
      {"promise.frozen-peer", "A receive fails when its sender stops answering",
       DetectsALostPeer<false>, kTwo, kProcesses},
  };
}

}  // namespace weft::check
