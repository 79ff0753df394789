// Closing, aborting, and peers that are gone.

#include "tests/onesided/pair.h"

namespace weft::onesided {
namespace {

// Posts one operation of each kind, native and emulated, to 1 MiB of a peer's memory.
struct Volley {
  static constexpr size_t kSize = kMiB;

  Volley(Transport& from, Peer& to, const Area& here, const Key& key) {
    constexpr size_t kQuarter = kSize / 4;
    const auto at = [&key](size_t offset) { return Remote{key, key.address + offset}; };
    Must(from.Put(to, here.part(kQuarter, kQuarter), at(kQuarter), Signal{at(0)}, Next()));
    Must(from.Put(to, here.part(64, 8), at(64), Signal{at(0), 1, true}, Next()));
    Must(from.Get(to, here.part(2 * kQuarter, kQuarter), at(2 * kQuarter), Next()));
    Must(from.Get(to, here.part(128, 8), at(128), Next()));
    Must(from.Apply(to, at(0), {.operand = 1}, here.part(0, 8), Next()));
    Must(from.Send(to, 1, from.Allocate(8), Next(), {.always_call_back = true}));
  }

  Callback Next() { return endings.emplace_back().callback(); }
  bool over() const { return std::ranges::all_of(endings, &Ending::came); }
  size_t Count(StatusCode code) const {
    return static_cast<size_t>(
        std::ranges::count(endings, code, [](const Ending& each) { return each.status.code(); }));
  }

  std::deque<Ending> endings;
};

class Closing : public Pair {
 protected:
  Area& here = Make(*alice, Volley::kSize);
  Area& there = Make(*bob, Volley::kSize);
  Inbox inbox{*bob, 1};
};

TEST_F(Closing, FinishesWhatWasAcceptedEvenBeforeAConnection) {
  const Volley volley(*alice, to_bob, here, there.key());
  alice->Close();
  EXPECT_TRUE(volley.over());
  EXPECT_EQ(volley.Count(StatusCode::kOk), volley.endings.size());
  EXPECT_EQ(there.word(0), 3U);
  Until([&] { return inbox.messages.size() == 1; });
}

TEST_F(Closing, AnAbortRunsEveryCallbackAndLeavesTheMemoryAlone) {
  ExpectUsable();
  Fill(there.bytes(), 1);
  const Volley volley(*alice, to_bob, here, there.key());
  alice->Abort();
  EXPECT_TRUE(volley.over());
  EXPECT_EQ(volley.Count(StatusCode::kOk) + volley.Count(StatusCode::kCancelled),
            volley.endings.size());
  Fill(here.bytes(), 2);
  Idle(1000);
  EXPECT_TRUE(Holds(here.bytes(), 2));
}

TEST_F(Closing, LeavesOnlyDeregisteringAndRemoving) {
  ExpectUsable();
  alice->Close();
  alice->Close();
  constexpr StatusCode kClosed = StatusCode::kCancelled;
  EXPECT_EQ(CodeOf(alice->Put(to_bob, here.all(), there.at())), kClosed);
  EXPECT_EQ(CodeOf(alice->Get(to_bob, Local{here.bytes().first(8)}, there.at())), kClosed);
  EXPECT_EQ(CodeOf(alice->Raise(to_bob, {there.at()})), kClosed);
  EXPECT_EQ(CodeOf(alice->SendImmediate(to_bob, 1, {}, {})), kClosed);
  EXPECT_EQ(CodeOf(alice->Register(here.bytes(), 0)), kClosed);
  EXPECT_EQ(CodeOf(alice->AddPeers({&bob->card(), 1})), kClosed);
  EXPECT_EQ(alice->Progress(), 0U);
  Must(alice->Deregister(here.region()));
  alice->RemovePeer(&to_bob);
}

TEST_F(Closing, ATargetThatAbortsEndsWhatIsUnderWayAndIsThenUnreachable) {
  ExpectUsable();
  Fill(here.bytes(), 1);
  const Volley volley(*alice, to_bob, here, there.key());
  bob->Abort();
  Fill(there.bytes(), 2);
  Until([&] { return volley.over(); });
  EXPECT_EQ(volley.Count(StatusCode::kOk) + volley.Count(StatusCode::kUnavailable),
            volley.endings.size());
  Until([&] { return !alice->SendImmediate(to_bob, 1, {}, {}).ok(); });
  EXPECT_EQ(CodeOf(alice->Put(to_bob, here.all(), there.at())), StatusCode::kUnavailable);
  EXPECT_TRUE(Holds(there.bytes(), 2));
  EXPECT_THAT(site.TakeWarnings(), testing::Each(HasSubstr("one-sided access to")));
}

// A peer that stops or dies: a NIC on the simulator, and another process on a real provider.
class Doomed : public testing::Test {
 protected:
  struct Offer {
    Card card;
    Key key;
  };

  Doomed() {
    if (!Simulated()) process_.emplace(test::Remote::Start(Serve));
    site =
        std::make_unique<Site>(Environment{{"WEFT_PEER_TIMEOUT", "700ms"}, {"WEFT_STANDBY", "0"}});
    if (process_) {
      offer = Must(process_->line.Read<Offer>());
      return;
    }
    simulated_ = site->Open({}, {1});
    offer = {simulated_->card(), area_.emplace(*simulated_, Volley::kSize).key()};
  }
  void TearDown() override {
    if (Simulated()) sim::Simulator().Reset(1, {});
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

  std::unique_ptr<Site> site;
  Offer offer{};

 private:
  static void Serve(driver::Line& line) {
    Site own;
    const auto transport = own.Open();
    const Area area(*transport, Volley::kSize);
    Must(line.Write(Offer{transport->card(), area.key()}));
    line.Meet().IgnoreError();
  }

  std::optional<test::Remote> process_;
  std::optional<Area> area_;
  std::unique_ptr<Transport> simulated_;
};

TEST_F(Doomed, APeerThatStopsFailsEachOperationOnceAndNoOtherPeer) {
  const auto alice = site->Open();
  const auto carol = site->Open();
  const Area here(*alice, Volley::kSize);
  const Area hers(*carol, Volley::kSize);
  Peer& doomed = Add(*alice, offer.card);
  Peer& to_carol = Add(*alice, carol->card());
  Must(alice->Put(doomed, here.all(), {offer.key, offer.key.address}));
  Must(alice->Flush());
  Stop();
  Volley volley(*alice, doomed, here, offer.key);
  EXPECT_THAT(alice->Deregister(here.region()).message(), HasSubstr("still use this region"));
  Must(alice->Raise(to_carol, {hers.at()}));
  Must(alice->Flush(&to_carol));

  EXPECT_THAT(alice->Flush(&doomed).message(), HasSubstr("WEFT_PEER_TIMEOUT"));
  alice->Progress();
  EXPECT_TRUE(volley.over());
  // The send completed immediately.
  EXPECT_EQ(volley.Count(StatusCode::kUnavailable), volley.endings.size() - 1);
  EXPECT_EQ(CodeOf(alice->SendImmediate(doomed, 1, {}, {})), StatusCode::kUnavailable);
  Fill(here.bytes(), 1);
  Must(alice->Put(to_carol, here.all(), hers.at()));
  Must(alice->Flush(&to_carol));
  EXPECT_TRUE(Holds(hers.bytes(), 1));
  Must(alice->Deregister(here.region()));
}

TEST_F(Doomed, APeerThatWakesAfterItsLossAddsNothingToAGet) {
  const auto alice = site->Open();
  const Area here(*alice, Volley::kSize);
  Peer& doomed = Add(*alice, offer.card);
  Fill(here.bytes(), 1);
  for (int i = 0; i < 64; ++i) Must(alice->Get(doomed, here.all(), {offer.key, offer.key.address}));
  Ending first;
  Must(alice->Raise(doomed, {{offer.key, offer.key.address}, 0}, first.callback()));
  Must(first.Await(*alice));
  alice->Progress();
  Stop();
  // Gets that need nothing more from the peer succeed.
  alice->Flush().IgnoreError();
  Fill(here.bytes(), 2);
  Resume();
  const Instant start = Clock::now();
  Eventually([&] {
    alice->Progress();
    return Clock::now() - start > std::chrono::milliseconds(100);
  });
  EXPECT_TRUE(Holds(here.bytes(), 2));
}

TEST_F(Doomed, APeerThatDiesIsReportedOnceEvenIfNothingWaitsForIt) {
  Ending loss;
  const auto alice = site->Open({.on_peer_lost = loss.callback()});
  Peer& doomed = Add(*alice, offer.card);
  Must(alice->Raise(doomed, {{offer.key, offer.key.address}}));
  Must(alice->Flush());
  Kill();
  EXPECT_EQ(loss.Await(*alice).code(), StatusCode::kUnavailable);
  EXPECT_EQ(loss.peer, &doomed);
  alice->RemovePeer(&doomed);
  alice->Progress();
  EXPECT_EQ(CodeOf(alice->Raise(Add(*alice, offer.card), {{offer.key, offer.key.address}})),
            StatusCode::kUnavailable);
}

TEST_F(Doomed, APeerThatWasDeadFromTheStartFailsWhatWaitsForTheConnection) {
  const auto alice = site->Open();
  const Area here(*alice, Volley::kSize);
  Kill();
  const Volley volley(*alice, Add(*alice, offer.card), here, offer.key);
  EXPECT_EQ(alice->Flush().code(), StatusCode::kUnavailable);
  alice->Progress();
  EXPECT_EQ(volley.Count(StatusCode::kUnavailable), volley.endings.size());
}

}  // namespace
}  // namespace weft::onesided
