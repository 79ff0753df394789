// The one-sided layer while one of two rails fails.

#include <cstdlib>

#include "tests/onesided/fixture.h"
#include "tests/outage/outage.h"
#include "tests/seeded/pattern.h"

namespace weft::test {
namespace {

using onesided::TestRegion;

// Each round puts new bytes with a signal, adds to a word, and gets the bytes back.
struct Rounds {
  static constexpr size_t kAdditions = 50;

  struct TargetInfo {
    onesided::WorkerAddress worker_address;
    onesided::Rkey data;
    onesided::Rkey words;
  };

  static void Enter(const Network& network, size_t host) {
    network.Enter(host);
    unsetenv("FI_TCP_IFACE");  // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
  static Environment Settings() { return {{"NCCL_SOCKET_IFNAME", "wire"}, {"WEFT_RAILS", "2"}}; }

  void RunTarget(driver::BootstrapSocket& parent) const {
    onesided::TestRuntime runtime(Settings());
    const auto transport = runtime.Open();
    const TestRegion data(*transport, kMiB);
    const TestRegion words(*transport, 16);
    Must(parent.Write(TargetInfo{transport->worker_address(), data.key(), words.key()}));
    Must(parent.Barrier());
    EXPECT_TRUE(seeded::MatchesPattern(data.bytes(), done - 1));
    EXPECT_EQ(words.word(0), done);
    EXPECT_EQ(words.word(1), done * kAdditions);
  }

  void RunInitiator(driver::BootstrapSocket& parent) {
    const auto target_info = Must(parent.Read<TargetInfo>());
    onesided::TestRuntime runtime(Settings());
    const auto transport = runtime.Open();
    onesided::Peer& peer = onesided::AddPeer(*transport, target_info.worker_address);
    const TestRegion out(*transport, kMiB);
    const TestRegion back(*transport, kMiB);
    for (; !stop; sleep_for(milliseconds(20))) {
      if (done == limit) continue;
      const onesided::Remote data{target_info.data, target_info.data.address};
      seeded::FillPattern(out.bytes(), done);
      Must(transport->Put(peer, out.all(), data,
                          {{target_info.words, target_info.words.address}, 1, true}));
      onesided::CompletionRecord last;
      for (size_t i = 0; i < kAdditions; ++i) {
        Must(transport->PostAtomic(peer, {target_info.words, target_info.words.address + 8},
                                   {.operand = 1}));
      }
      // Waits by sleeping, because Flush would spin and take a core from parallel tests.
      Must(transport->PostSignal(peer, {{target_info.words, target_info.words.address}, 0, true},
                                 last.callback()));
      Await(*transport, last);
      onesided::CompletionRecord got;
      Must(transport->Get(peer, back.all(), data, got.callback()));
      Await(*transport, got);
      Must(transport->Flush());
      ASSERT_TRUE(seeded::MatchesPattern(back.bytes(), done));
      ++done;
    }
  }

  static void Await(onesided::Transport& transport, const onesided::CompletionRecord& completion) {
    for (; !completion.completed(); sleep_for(milliseconds(1))) transport.Progress();
  }

  void Run(uint64_t more) {
    limit += more;
    Eventually([this] {
      sleep_for(milliseconds(20));
      return done == limit;
    });
  }

  std::atomic<uint64_t> limit = 0;
  std::atomic<uint64_t> done = 0;
  std::atomic<bool> stop = false;
};

using OneSided = InNamespacesWith<Fault>;

TEST_P(OneSided, EachOperationTakesEffectOnceAndNoByteLandsLate) {
  Network network(2, 2);
  const MappedPages shared = Must(MappedPages::Map(sizeof(Rounds), MappedPages::Sharing::kShared));
  Rounds& rounds = *new (shared.bytes().data()) Rounds;
  ChildTest target = ChildTest::Start([&](driver::BootstrapSocket& parent) {
    Rounds::Enter(network, 1);
    rounds.RunTarget(parent);
  });
  ChildTest initiator = ChildTest::Start([&](driver::BootstrapSocket& parent) {
    Rounds::Enter(network, 0);
    rounds.RunInitiator(parent);
  });
  Must(initiator.socket.Write(Must(target.socket.Read<Rounds::TargetInfo>())));
  rounds.Run(4);
  // The first rail also carries the records.
  ASSERT_GT(network.BytesSent({0, 0}), 256 * kKiB);
  ASSERT_GT(network.BytesSent({0, 1}), 256 * kKiB);

  const Instant broken = Clock::now();
  if (GetParam() == Fault::kInboundBlackhole) {
    network.DropInboundAfter({1, 0}, 100 * kKiB);
  } else {
    network.Break({1, 0}, GetParam());
  }
  rounds.Run(4);
  network.Repair({1, 0}, GetParam());
  // TCP's backoff doubles, so the kernel retransmits within another outage length.
  sleep_for(Clock::now() - broken + seconds(1));
  Must(target.socket.Barrier());
  target.Finish();
  rounds.stop = true;
  initiator.Finish();
}

INSTANTIATE_TEST_SUITE_P(Rails, OneSided,
                         testing::Values(Fault::kInboundBlackhole, Fault::kLinkDown, Fault::kReset),
                         [](const auto& each) { return std::string(NameOf(each.param)); });

}  // namespace
}  // namespace weft::test
