// The one-sided layer while one of two rails fails.

#include <cstdlib>

#include "tests/onesided/rig.h"
#include "tests/outage/outage.h"
#include "tests/seeded/contents.h"

namespace weft::test {
namespace {

using onesided::Area;

// Each round puts new bytes with a signal, adds to a word, and gets the bytes back.
struct Rounds {
  static constexpr size_t kAdditions = 50;

  struct Offer {
    onesided::Card card;
    onesided::Key data;
    onesided::Key words;
  };

  static void Enter(const Network& network, size_t host) {
    network.Enter(host);
    unsetenv("FI_TCP_IFACE");  // NOLINT(concurrency-mt-unsafe): there is one thread so far
  }
  static Environment Settings() { return {{"NCCL_SOCKET_IFNAME", "wire"}, {"WEFT_RAILS", "2"}}; }

  void Serve(driver::Line& parent) const {
    onesided::Site site(Settings());
    const auto transport = site.Open();
    const Area data(*transport, kMiB);
    const Area words(*transport, 16);
    Must(parent.Write(Offer{transport->card(), data.key(), words.key()}));
    Must(parent.Meet());
    EXPECT_TRUE(seeded::Holds(data.bytes(), done - 1));
    EXPECT_EQ(words.word(0), done);
    EXPECT_EQ(words.word(1), done * kAdditions);
  }

  void Drive(driver::Line& parent) {
    const auto offer = Must(parent.Read<Offer>());
    onesided::Site site(Settings());
    const auto transport = site.Open();
    onesided::Peer& peer = onesided::Add(*transport, offer.card);
    const Area out(*transport, kMiB);
    const Area back(*transport, kMiB);
    for (; !over; sleep_for(milliseconds(20))) {
      if (done == limit) continue;
      const onesided::Remote data{offer.data, offer.data.address};
      seeded::Fill(out.bytes(), done);
      Must(transport->Put(peer, out.all(), data, {{offer.words, offer.words.address}, 1, true}));
      onesided::Ending last;
      for (size_t i = 0; i < kAdditions; ++i) {
        Must(transport->Apply(peer, {offer.words, offer.words.address + 8}, {.operand = 1}));
      }
      // Waits by sleeping, because Flush would spin and take a core from parallel tests.
      Must(transport->Raise(peer, {{offer.words, offer.words.address}, 0, true}, last.callback()));
      Await(*transport, last);
      onesided::Ending got;
      Must(transport->Get(peer, back.all(), data, got.callback()));
      Await(*transport, got);
      Must(transport->Flush());
      ASSERT_TRUE(seeded::Holds(back.bytes(), done));
      ++done;
    }
  }

  static void Await(onesided::Transport& transport, const onesided::Ending& ending) {
    for (; !ending.came(); sleep_for(milliseconds(1))) transport.Progress();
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
  std::atomic<bool> over = false;
};

using OneSided = InNamespacesWith<Fault>;

TEST_P(OneSided, EachOperationTakesEffectOnceAndNoByteLandsLate) {
  Network network(2, 2);
  const Pages shared = Must(Pages::Map(sizeof(Rounds), Pages::Sharing::kWithChildren));
  Rounds& rounds = *new (shared.bytes().data()) Rounds;
  Remote target = Remote::Start([&](driver::Line& parent) {
    Rounds::Enter(network, 1);
    rounds.Serve(parent);
  });
  Remote initiator = Remote::Start([&](driver::Line& parent) {
    Rounds::Enter(network, 0);
    rounds.Drive(parent);
  });
  Must(initiator.line.Write(Must(target.line.Read<Rounds::Offer>())));
  rounds.Run(4);
  // The first rail also carries the records.
  ASSERT_GT(network.BytesSent({0, 0}), 256 * kKiB);
  ASSERT_GT(network.BytesSent({0, 1}), 256 * kKiB);

  const Instant broken = Clock::now();
  if (GetParam() == Fault::kDeafness) {
    network.DeafenAfter({1, 0}, 100 * kKiB);
  } else {
    network.Break({1, 0}, GetParam());
  }
  rounds.Run(4);
  network.Repair({1, 0}, GetParam());
  // TCP's backoff doubles, so the kernel retransmits within another outage length.
  sleep_for(Clock::now() - broken + seconds(1));
  Must(target.line.Meet());
  target.Finish();
  rounds.over = true;
  initiator.Finish();
}

INSTANTIATE_TEST_SUITE_P(Rails, OneSided,
                         testing::Values(Fault::kDeafness, Fault::kLinkDown, Fault::kReset),
                         [](const auto& each) { return std::string(NameOf(each.param)); });

}  // namespace
}  // namespace weft::test
