// Closing, aborting, and peers that are gone.

#include "tests/onesided/transport_pair.h"

namespace weft::onesided {
namespace {

// Posts one operation of each kind, native and emulated, to 1 MiB of a peer's memory.
struct OpBatch {
  static constexpr size_t kSize = kMiB;

  OpBatch(Transport& from, Peer& to, const TestRegion& here, const Rkey& key) {
    constexpr size_t kQuarter = kSize / 4;
    const auto at = [&key](size_t offset) { return Remote{key, key.address + offset}; };
    Must(from.Put(to, here.part(kQuarter, kQuarter), at(kQuarter), Signal{at(0)}, NextCallback()));
    Must(from.Put(to, here.part(64, 8), at(64), Signal{at(0), 1, true}, NextCallback()));
    Must(from.Get(to, here.part(2 * kQuarter, kQuarter), at(2 * kQuarter), NextCallback()));
    Must(from.Get(to, here.part(128, 8), at(128), NextCallback()));
    Must(from.PostAtomic(to, at(0), {.operand = 1}, here.part(0, 8), NextCallback()));
    Must(from.Send(to, 1, from.Allocate(8), NextCallback(), {.always_call_back = true}));
  }

  Callback NextCallback() { return completions.emplace_back().callback(); }
  bool all_completed() const {
    return std::ranges::all_of(completions, &CompletionRecord::completed);
  }
  size_t Count(StatusCode code) const {
    return static_cast<size_t>(std::ranges::count(
        completions, code, [](const CompletionRecord& each) { return each.status.code(); }));
  }

  std::deque<CompletionRecord> completions;
};

class Closing : public TransportPair {
 protected:
  TestRegion& here = MakeRegion(*alice, OpBatch::kSize);
  TestRegion& there = MakeRegion(*bob, OpBatch::kSize);
  Inbox inbox{*bob, 1};
};

TEST_F(Closing, FinishesWhatWasAcceptedEvenBeforeAConnection) {
  const OpBatch batch(*alice, to_bob, here, there.key());
  alice->Close();
  EXPECT_TRUE(batch.all_completed());
  EXPECT_EQ(batch.Count(StatusCode::kOk), batch.completions.size());
  EXPECT_EQ(there.word(0), 3U);
  ProgressUntil([&] { return inbox.messages.size() == 1; });
}

TEST_F(Closing, AnAbortRunsEveryCallbackAndLeavesTheMemoryAlone) {
  ExpectUsable();
  FillPattern(there.bytes(), 1);
  const OpBatch batch(*alice, to_bob, here, there.key());
  alice->Abort();
  EXPECT_TRUE(batch.all_completed());
  EXPECT_EQ(batch.Count(StatusCode::kOk) + batch.Count(StatusCode::kCancelled),
            batch.completions.size());
  FillPattern(here.bytes(), 2);
  ProgressRounds(1000);
  EXPECT_TRUE(MatchesPattern(here.bytes(), 2));
}

TEST_F(Closing, LeavesOnlyDeregisteringAndRemoving) {
  ExpectUsable();
  alice->Close();
  alice->Close();
  constexpr StatusCode kClosed = StatusCode::kCancelled;
  EXPECT_EQ(CodeOf(alice->Put(to_bob, here.all(), there.at())), kClosed);
  EXPECT_EQ(CodeOf(alice->Get(to_bob, Local{here.bytes().first(8)}, there.at())), kClosed);
  EXPECT_EQ(CodeOf(alice->PostSignal(to_bob, {there.at()})), kClosed);
  EXPECT_EQ(CodeOf(alice->SendImmediate(to_bob, 1, {}, {})), kClosed);
  EXPECT_EQ(CodeOf(alice->Register(here.bytes(), 0)), kClosed);
  EXPECT_EQ(CodeOf(alice->AddPeers({&bob->worker_address(), 1})), kClosed);
  EXPECT_EQ(alice->Progress(), 0U);
  Must(alice->Deregister(here.region()));
  alice->RemovePeer(&to_bob);
}

TEST_F(Closing, ATargetThatAbortsEndsWhatIsUnderWayAndIsThenUnreachable) {
  ExpectUsable();
  FillPattern(here.bytes(), 1);
  const OpBatch batch(*alice, to_bob, here, there.key());
  bob->Abort();
  FillPattern(there.bytes(), 2);
  ProgressUntil([&] { return batch.all_completed(); });
  EXPECT_EQ(batch.Count(StatusCode::kOk) + batch.Count(StatusCode::kUnavailable),
            batch.completions.size());
  ProgressUntil([&] { return !alice->SendImmediate(to_bob, 1, {}, {}).ok(); });
  EXPECT_EQ(CodeOf(alice->Put(to_bob, here.all(), there.at())), StatusCode::kUnavailable);
  EXPECT_TRUE(MatchesPattern(there.bytes(), 2));
  EXPECT_THAT(runtime.TakeWarnings(), testing::Each(HasSubstr("one-sided access to")));
}

// A peer that stops or dies: a NIC on the simulator, and another process on a real provider.
class FailingPeer : public testing::Test {
 protected:
  struct TargetInfo {
    WorkerAddress worker_address;
    Rkey key;
  };

  FailingPeer() {
    if (!IsSimulated()) process_.emplace(test::ChildTest::Start(RunTarget));
    runtime = std::make_unique<TestRuntime>(
        Environment{{"WEFT_PEER_TIMEOUT", "700ms"}, {"WEFT_STANDBY", "0"}});
    if (process_) {
      target = Must(process_->socket.Read<TargetInfo>());
      return;
    }
    simulated_ = runtime->Open({}, {1});
    target = {simulated_->worker_address(), region_.emplace(*simulated_, OpBatch::kSize).key()};
  }
  void TearDown() override {
    if (IsSimulated()) sim::Simulator().Reset(1, {});
  }

  void Stop() {
    if (process_) return process_->Freeze();
    sim::Simulator().SetPath(0, 1, sim::PathState::kSilent);
  }
  void Resume() {
    if (process_) return process_->Thaw();
    sim::Simulator().SetPath(0, 1, sim::PathState::kOpen);
  }
  void Kill() { process_ ? process_->Kill() : sim::Simulator().Kill(1); }

  std::unique_ptr<TestRuntime> runtime;
  TargetInfo target{};

 private:
  static void RunTarget(driver::BootstrapSocket& socket) {
    TestRuntime own;
    const auto transport = own.Open();
    const TestRegion region(*transport, OpBatch::kSize);
    Must(socket.Write(TargetInfo{transport->worker_address(), region.key()}));
    socket.Barrier().IgnoreError();
  }

  std::optional<test::ChildTest> process_;
  std::optional<TestRegion> region_;
  std::unique_ptr<Transport> simulated_;
};

TEST_F(FailingPeer, APeerThatStopsFailsEachOperationOnceAndNoOtherPeer) {
  const auto alice = runtime->Open();
  const auto carol = runtime->Open();
  const TestRegion here(*alice, OpBatch::kSize);
  const TestRegion hers(*carol, OpBatch::kSize);
  Peer& failing = AddPeer(*alice, target.worker_address);
  Peer& to_carol = AddPeer(*alice, carol->worker_address());
  Must(alice->Put(failing, here.all(), {target.key, target.key.address}));
  Must(alice->Flush());
  Stop();
  OpBatch batch(*alice, failing, here, target.key);
  EXPECT_THAT(alice->Deregister(here.region()).message(), HasSubstr("still use this region"));
  Must(alice->PostSignal(to_carol, {hers.at()}));
  Must(alice->Flush(&to_carol));

  EXPECT_THAT(alice->Flush(&failing).message(), HasSubstr("WEFT_PEER_TIMEOUT"));
  alice->Progress();
  EXPECT_TRUE(batch.all_completed());
  // The send completed immediately.
  EXPECT_EQ(batch.Count(StatusCode::kUnavailable), batch.completions.size() - 1);
  EXPECT_EQ(CodeOf(alice->SendImmediate(failing, 1, {}, {})), StatusCode::kUnavailable);
  FillPattern(here.bytes(), 1);
  Must(alice->Put(to_carol, here.all(), hers.at()));
  Must(alice->Flush(&to_carol));
  EXPECT_TRUE(MatchesPattern(hers.bytes(), 1));
  Must(alice->Deregister(here.region()));
}

TEST_F(FailingPeer, APeerThatWakesAfterItsLossAddsNothingToAGet) {
  const auto alice = runtime->Open();
  const TestRegion here(*alice, OpBatch::kSize);
  Peer& failing = AddPeer(*alice, target.worker_address);
  FillPattern(here.bytes(), 1);
  for (int i = 0; i < 64; ++i)
    Must(alice->Get(failing, here.all(), {target.key, target.key.address}));
  CompletionRecord first;
  Must(alice->PostSignal(failing, {{target.key, target.key.address}, 0}, first.callback()));
  Must(first.Await(*alice));
  alice->Progress();
  Stop();
  // Gets that need nothing more from the peer succeed.
  alice->Flush().IgnoreError();
  FillPattern(here.bytes(), 2);
  Resume();
  const Instant start = Clock::now();
  Eventually([&] {
    alice->Progress();
    return Clock::now() - start > std::chrono::milliseconds(100);
  });
  EXPECT_TRUE(MatchesPattern(here.bytes(), 2));
}

TEST_F(FailingPeer, APeerThatDiesIsReportedOnceEvenIfNothingWaitsForIt) {
  CompletionRecord peer_lost;
  const auto alice = runtime->Open({.on_peer_lost = peer_lost.callback()});
  Peer& failing = AddPeer(*alice, target.worker_address);
  Must(alice->PostSignal(failing, {{target.key, target.key.address}}));
  Must(alice->Flush());
  Kill();
  EXPECT_EQ(peer_lost.Await(*alice).code(), StatusCode::kUnavailable);
  EXPECT_EQ(peer_lost.peer, &failing);
  alice->RemovePeer(&failing);
  alice->Progress();
  EXPECT_EQ(CodeOf(alice->PostSignal(AddPeer(*alice, target.worker_address),
                                     {{target.key, target.key.address}})),
            StatusCode::kUnavailable);
}

TEST_F(FailingPeer, APeerThatWasDeadFromTheStartFailsWhatWaitsForTheConnection) {
  const auto alice = runtime->Open();
  const TestRegion here(*alice, OpBatch::kSize);
  Kill();
  const OpBatch batch(*alice, AddPeer(*alice, target.worker_address), here, target.key);
  EXPECT_EQ(alice->Flush().code(), StatusCode::kUnavailable);
  alice->Progress();
  EXPECT_EQ(batch.Count(StatusCode::kUnavailable), batch.completions.size());
}

}  // namespace
}  // namespace weft::onesided
