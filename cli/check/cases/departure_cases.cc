// Cases where a peer aborts, makes no calls, exits, or stops responding. Closing a TestComm makes
// its buffer inaccessible, so a late access crashes.

#include <cstdlib>

#include "absl/strings/match.h"
#include "cli/check/cases/groups.h"
#include "cli/check/cases/side.h"

namespace weft::check {
namespace {

// As many messages as Weft sends before their receives are posted, of a size that every provider
// sends eagerly.
constexpr size_t kWithinCredit = 64;
constexpr size_t kSmallSize = 4 * kKiB;

void SendAllAhead(End& sender) {
  for (size_t i = 0; i < kWithinCredit; ++i) FinishAhead(sender, kSmallSize, i);
}

void ExpectAll(End& receiver) {
  for (size_t i = 0; i < kWithinCredit; ++i) {
    ExpectMessage(receiver, receiver.Post(0, kSmallSize), 0, kSmallSize, i);
  }
}

void DeregisteringStopsAReceive(Side& side) {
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
    Require(connection.receiver->Holds(0, 100, 1), "a message landed in deregistered memory");
    return result != Result::kSuccess;
  });
  ExpectError("a send to that comm", result, Result::kRemoteError, {"the receiver has closed"});
  Require(connection.receiver->Await(receive).result != Result::kSuccess,
          "a receive into deregistered memory got no error");
  ExpectWarning("that receive", {"deregistered"});
}

void SenderClosesEarly(Side& side) {
  const Connection connection(side.rank(), side.second_rank(), 4 * kMiB);
  FinishAhead(*connection.sender, 10, 1);
  SendAhead(*connection.sender, 0, 4 * kMiB, 2);
  connection.sender->Close();
  void* first = connection.receiver->Post(0, 10);
  void* second = connection.receiver->Post(10, 3 * kMiB);
  ExpectError("a receive whose sender has closed", connection.receiver->Await(second).result,
              Result::kRemoteError, {"without sending this message"});
  ExpectMessage(*connection.receiver, first, 0, 10, 1);
}

// Connects to a listener that never accepts. The ABI does not guarantee that this works.
template <bool kFinalizes>
void ListenerLeaves(Side& side) {
  Rank& alice = side.rank();
  if (kFinalizes) NeedVersion(11, alice);
  auto leaving = side.NewRank();
  TakeWarnings();
  const Listening listening = leaving->Listen();
  const auto sender = alice.Connect(listening.handle, 2 * kMiB);
  void* send = SendAhead(*sender, 0, 2 * kMiB, 1);
  if (kFinalizes) {
    leaving.reset();
  } else {
    Succeed("closeListen", leaving->plugin().CloseListen(listening.listener));
  }
  ExpectError("a send to a listener that has left", sender->Await(send).result,
              Result::kRemoteError, {"send to"});
}

// Sends more messages than tcp's unexpected-message limit, to receives that are then cancelled.
void AbortSparesOtherComms(Side& side) {
  const Connection bystander(side.rank(), side.second_rank(), kMiB);
  for (const size_t size : {size_t{200}, 8 * kKiB, 200 * kKiB}) {
    for (const bool receiver_first : {true, false}) {
      const Connection doomed(side.rank(), side.second_rank(), size);
      void* ignored = doomed.receiver->Post(0, size);
      for (int i = 0; i < 99; ++i) Succeed("irecv", doomed.receiver->TryPost(0, size, &ignored));
      doomed.sender->Complete(doomed.sender->Post(0, size));
      bystander.Carry(kMiB);
      if (receiver_first) doomed.receiver->Close();
      for (int i = 0; i < 99; ++i) doomed.sender->TryPost(0, size, &ignored);
      doomed.sender->Close();
      doomed.receiver->Close();
      bystander.Carry(kMiB);
    }
  }
  for (const std::string& warning : TakeWarnings()) {
    if (Pedantic() && !absl::StrContains(warning, "the receiver has closed")) Fail(warning);
  }
}

void ConnectsToAnIdleListener(Side& side) {
  if (side.sends()) {
    const auto sender = side.Join(kSmallSize);
    SendAllAhead(*sender);
    side.Meet();
  } else {
    const Listening listening = side.rank().Listen();
    Succeed(side.line().Write(listening.handle));
    side.Meet();
    ExpectAll(*side.rank().Accept(listening, kSmallSize));
  }
}

void DeliversForAnIdleSender(Side& side) {
  constexpr size_t kLarge = 4 * kMiB;
  const auto end = side.Join(side.sends() ? 8 * kLarge : kLarge);
  for (size_t i = 0; i < 8 && side.sends(); ++i) SendAhead(*end, i * kLarge, kLarge, i);
  side.Meet();
  for (size_t i = 0; i < 8 && !side.sends(); ++i) {
    ExpectMessage(*end, end->Post(0, kLarge), 0, kLarge, i);
  }
  side.Meet();
}

enum Leaving { kExits = 0, kCloses = 1, kFinalizes = 2, kWithoutContexts = 4 };

template <int kHow>
void SenderLeaves(Side& side) {
  if (side.sends()) {
    constexpr bool kOld = (kHow & kWithoutContexts) != 0;
    if (kOld && !Plugin::Load(side.subject().path, 8).ok()) Skip("it has no ABI before v9");
    const auto rank = kOld ? side.NewRank(8) : side.NewRank();
    if ((kHow & kFinalizes) != 0) NeedVersion(11, *rank);
    const auto sender = side.Join(*rank, true, kSmallSize);
    SendAllAhead(*sender);
    if ((kHow & kCloses) != 0) sender->Close();
    if ((kHow & kFinalizes) != 0) Succeed("finalize", rank->plugin().Finalize());
    side.Exit();
  }
  const auto receiver = side.Join(kSmallSize);
  side.AwaitOthersExit();
  TakeWarnings();
  ExpectAll(*receiver);
  if (kHow == kExits) return;
  void* beyond = receiver->Post(0, kSmallSize);
  Require(!Pedantic() || receiver->Await(beyond).result == Result::kRemoteError,
          "a failed request does not stay failed");
  ExpectError("a receive beyond the last send", receiver->Await(beyond).result,
              Result::kRemoteError, {"receive from", "process", "closed"});
}

// On tcp the last sends complete while their data is still in the sender's process or kernel.
void CloseWaitsForDoneSends(Side& side) {
  constexpr size_t kLarge = 512 * kKiB;
  const auto end = side.Join(side.sends() ? kLarge : 32 * kLarge);
  std::array<void*, 32> receives{};
  for (size_t i = 0; i < receives.size(); ++i) {
    if (side.sends()) {
      end->Complete(end->Send(0, kLarge, i));
    } else {
      receives[i] = end->Post(i * kLarge, kLarge);
    }
  }
  if (side.sends()) return;
  side.AwaitOthersExit();
  for (size_t i = 0; i < receives.size(); ++i) {
    ExpectMessage(*end, receives[i], i * kLarge, kLarge, i);
  }
}

void CloseGivesUp(Side& side) {
  setenv("WEFT_PEER_TIMEOUT", "1500ms", 1);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
  const auto end = side.Join(kSmallSize);
  if (side.sends()) {
    side.FreezeOther();
    TakeWarnings();
    FinishAhead(*end, 8, 1);
    end->Close();
    ExpectWarning("a close before the last send had arrived",
                  {"the last send to", "may not have been delivered", "WEFT_PEER_TIMEOUT"});
    side.ThawOther();
  }
  side.Meet();
  if (side.sends()) side.AwaitOthersExit();
}

void AbortsASendToAFrozenPeer(Side& side) {
  constexpr size_t kHuge = 64 * kMiB;
  Rank& rank = side.rank();
  NeedVersion(11, rank);
  if (!side.sends()) {
    const auto end = side.Join(kHuge);
    const std::array receives = {end->Post(0, kHuge), end->Post(0, kHuge)};
    end->Complete(receives[0]);
    side.Meet();
    side.Meet();
    return;
  }
  Rank& other = side.second_rank();
  const Connection bystander(other, other, kSmallSize);
  const Connection sibling(rank, rank, kSmallSize);
  const auto sender = side.Join(kHuge);
  // The receiver's notice of posted receives, which releases this send, also covers the next one.
  sender->Complete(sender->Post(0, 2 * kMiB));
  side.Meet();
  side.FreezeOther();
  TakeWarnings();

  sender->Post(0, kHuge);
  sender->Close();
  if (Pedantic()) {
    ExpectWarning("the abort", {"endpoint on", "is closed", "aborted"});
    void* request = nullptr;
    Require(sibling.sender->TryPost(0, 8, &request) == Result::kRemoteError,
            "the rank's other comms did not fail");
  }
  bystander.Carry(kSmallSize);
  Connection(rank, other, kSmallSize).Carry(kSmallSize);
  side.KillOther();
}

// tcp corrupts its own lists if a sender dies partway through an unexpected message.
void SurvivesAKilledSender(Side& side) {
  const auto end = side.Join(kMiB);
  if (side.sends()) {
    void* first = SendAhead(*end, 0, kMiB, 1);
    for (int i = 0; i < 31; ++i) SendAhead(*end, 0, kMiB, 1);
    Require(!end->Test(first) || !Pedantic(), "a large message went before its receive");
    side.Meet();
    side.Meet();
    return;
  }
  side.Meet();
  side.KillOther();
  void* ignored = nullptr;
  end->TryPost(0, kMiB, &ignored);
  end->Close();
  Connection(side.rank(), side.rank(), kMiB).Carry(kMiB);
}

// NCCL has no timeout here, so its kernels would spin for ever.
template <bool kKilled>
void NoticesALostPeer(Side& side) {
  setenv("WEFT_PEER_TIMEOUT", "1500ms", 1);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
  const auto end = side.Join(kKiB);
  end->Complete(side.sends() ? end->Send(0, 8, 1) : end->Post(0, 8));
  void* receive = side.sends() ? nullptr : end->Post(0, 8);
  side.Meet();
  if (side.sends()) return side.Meet();
  TakeWarnings();
  kKilled ? side.KillOther() : side.FreezeOther();
  Result result = Result::kSuccess;
  Await("the receive from a lost peer to fail", [&] {
    const std::optional<Finished> finished = end->Test(receive);
    if (finished) result = finished->result;
    return finished.has_value();
  });
  Require(result != Result::kSuccess, "a receive from a lost peer succeeded");
  Require(!TakeWarnings().empty(), "no warning says that the peer is lost");
  if (!kKilled) side.KillOther();
}

}  // namespace

std::vector<Case> DepartureCases() {
  using enum Sides;
  using enum Needs;
  return {
      {"promise.deregister-stops", "deregMr stops a posted receive, and its sender is told",
       DeregisteringStopsAReceive, kOne},
      {"promise.sender-aborts", "A receive fails if its sender closes without sending it",
       SenderClosesEarly, kOne},
      {"promise.listener-closes", "A waiting send fails if its listener closes unaccepted",
       ListenerLeaves<false>, kOne},
      {"promise.listener-finalizes", "The same if the listener's rank finalizes",
       ListenerLeaves<true>, kOne},
      {"promise.abort-spares-others", "An abort in mid-transfer harms no other comm",
       AbortSparesOtherComms, kOne},
      {"promise.idle-listener", "connect needs no call from the listener", ConnectsToAnIdleListener,
       kTwo, kProcesses},
      {"promise.idle-sender", "Posted sends arrive though their sender makes no further call",
       DeliversForAnIdleSender, kTwo, kProcesses},
      {"promise.sender-exits", "Done sends arrive though their sender has exited",
       SenderLeaves<kExits>, kTwo, kProcesses},
      {"promise.sender-closes", "The same after its close, and the next receive fails",
       SenderLeaves<kCloses>, kTwo, kProcesses},
      {"promise.sender-finalizes", "The same after its finalize alone", SenderLeaves<kFinalizes>,
       kTwo, kProcesses},
      {"promise.sender-ends", "The same after both", SenderLeaves<kCloses | kFinalizes>, kTwo,
       kProcesses},
      {"promise.old-sender-closes", "The same after a close under ABI v8",
       SenderLeaves<kCloses | kWithoutContexts>, kTwo, kProcesses},
      {"promise.close-waits", "close waits for done sends that are still on their way",
       CloseWaitsForDoneSends, kTwo, kProcesses},
      {"promise.close-gives-up", "close gives up on a receiver that is lost, and says so",
       CloseGivesUp, kTwo, kProcesses},
      {"promise.frozen-abort", "Aborting a send to a frozen peer spares other communicators",
       AbortsASendToAFrozenPeer, kTwo, kProcesses},
      {"promise.killed-sender", "A sender that is killed with sends waiting harms no other comm",
       SurvivesAKilledSender, kTwo, kProcesses},
      {"promise.dead-peer", "A receive fails when its sender is killed", NoticesALostPeer<true>,
       kTwo, kProcesses},
      {"promise.frozen-peer", "A receive fails when its sender stops answering",
       NoticesALostPeer<false>, kTwo, kProcesses},
  };
}

}  // namespace weft::check
