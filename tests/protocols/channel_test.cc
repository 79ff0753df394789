#include "protocols/link/channel.h"

#include <array>
#include <random>

#include "protocols/link/retry_pacer.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

using link::Channel;
using link::Record;
using link::RecordType;

struct InFlight {
  Channel::Packet view() const { return {sequence, acknowledged, records}; }

  uint32_t sequence;
  uint32_t acknowledged;
  std::vector<std::byte> records;
};

// One end of a channel. Sends numbered records whose bodies follow from their numbers.
struct Party {
  static std::vector<std::byte> BodyOf(uint32_t number) {
    return std::vector<std::byte>(number * 37 % 300, static_cast<std::byte>(number));
  }

  void QueueOne() {
    channel.Queue({RecordType::kPosted, link::Token{queued}, queued, BodyOf(queued)});
    ++queued;
  }
  void Flush() {
    while (channel.packet_due()) {
      const Channel::Packet packet = channel.NextPacket();
      EXPECT_LE(sizeof(link::PacketHeader) + packet.records.size(), channel.packet_size());
      wire.push_back(
          {packet.sequence, packet.acknowledged, {packet.records.begin(), packet.records.end()}});
      channel.MarkSent(packet);
    }
  }
  bool Receive(const InFlight& packet) {
    return channel.Receive(packet.view(), [this](const Record& record) {
      EXPECT_EQ(record.value, received);
      EXPECT_EQ(record.token, link::Token{received});
      EXPECT_TRUE(std::ranges::equal(record.body, BodyOf(received)));
      ++received;
    });
  }

  link::BufferStock stock;
  Channel channel{stock};
  std::vector<InFlight> wire;
  uint32_t queued = 0;
  uint32_t received = 0;
};

TEST(Channel, DeliversInOrderWhateverOrderPacketsArriveIn) {
  constexpr uint32_t kRecords = 1500;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::array<Party, 2> parties;
    // With an odd seed, one side only ever acknowledges.
    const std::array<uint32_t, 2> wanted = {kRecords, seed % 2 == 0 ? kRecords : 0};
    for (int step = 0; parties[1].received != wanted[0] || parties[0].received != wanted[1];
         ++step) {
      ASSERT_LT(step, 100000) << "the channel is stuck";
      const size_t side = random() % 2;
      Party& party = parties[side];
      for (auto n = random() % 8; n != 0 && party.queued < wanted[side]; --n) party.QueueOne();
      party.Flush();
      if (party.wire.empty()) continue;
      std::swap(party.wire[random() % party.wire.size()], party.wire.back());
      ASSERT_TRUE(parties[1 - side].Receive(party.wire.back()));
      party.wire.pop_back();
    }
  }
}

TEST(Channel, SendsNoMoreThanItsWindowToASilentPeer) {
  Party party;
  for (int i = 0; i < 1000; ++i) {
    party.QueueOne();
    party.Flush();
  }
  EXPECT_EQ(party.wire.size(), Channel::kWindow);
  EXPECT_TRUE(party.channel.overloaded());
}

TEST(Channel, KnowsWhichRecordsHaveLeft) {
  Party party;
  std::vector<Channel::Position> ends;
  for (uint32_t i = 0; i <= Channel::kWindow; ++i) {
    party.QueueOne();
    ends.push_back(party.channel.end_of_queue());
    EXPECT_FALSE(party.channel.HasSentUpTo(ends.back()));
    party.Flush();
  }
  EXPECT_TRUE(party.channel.HasSentUpTo(ends[Channel::kWindow - 1]));
  EXPECT_FALSE(party.channel.HasSentUpTo(ends[Channel::kWindow]));
}

TEST(Channel, RefusesABadPacketAndCarriesOn) {
  Party from;
  Party to;
  for (int i = 0; i < 2; ++i) {
    from.QueueOne();
    from.QueueOne();
    from.Flush();
  }
  const InFlight& first = from.wire[0];
  EXPECT_FALSE(to.Receive({0, 0, {first.records.begin(), first.records.end() - 1}}));
  EXPECT_FALSE(to.Receive({0, 0, {first.records.begin(), first.records.begin() + 3}}));
  EXPECT_FALSE(to.Receive({Channel::kWindow, 0, first.records}));
  EXPECT_FALSE(to.Receive({0, 1, first.records}));
  EXPECT_TRUE(to.Receive(from.wire[1]));
  EXPECT_EQ(to.received, 0);
  EXPECT_TRUE(to.Receive(first));
  EXPECT_EQ(to.received, 4);
}

TEST(Channel, DeliversOnceWhatIsLostOrRepeated) {
  constexpr uint32_t kRecords = 1500;
  std::mt19937 random(1);
  Party from;
  Party to;
  const auto carry = [&random](Party& source, Party& target) {
    source.Flush();
    std::ranges::shuffle(source.wire, random);
    for (const InFlight& packet : std::exchange(source.wire, {})) {
      for (auto copies = random() % 3; copies != 0; --copies) EXPECT_TRUE(target.Receive(packet));
    }
  };
  for (int step = 0; from.queued != kRecords || !from.channel.delivered(); ++step) {
    ASSERT_LT(step, 10000) << "the channel is stuck";
    for (auto n = random() % 40; n != 0 && from.queued < kRecords; --n) from.QueueOne();
    carry(from, to);
    to.channel.AcknowledgeNow();
    carry(to, from);
    if (step % 3 == 0) from.channel.MarkAllLost();
  }
  EXPECT_EQ(to.received, kRecords);
}

TEST(Counts, CompareAcrossTheWrap) {
  EXPECT_TRUE(link::Precedes(UINT32_MAX, 0));
  EXPECT_FALSE(link::Precedes(0, UINT32_MAX));
  EXPECT_FALSE(link::Precedes(5, 5));
}

TEST(RetryPacer, SlowsToTenTriesASecondAndStartsAfreshOnSuccess) {
  using namespace std::chrono_literals;
  link::RetryPacer pacer;
  Instant now = Instant() + 1h;
  const auto tries_in_a_second = [&] {
    int tries = 0;
    for (const Instant end = now + 1s; now < end; now += 100us) {
      if (!pacer.Allows(now)) continue;
      pacer.Refused(now);
      ++tries;
    }
    return tries;
  };
  const int at_first = tries_in_a_second();
  EXPECT_GT(at_first, 50);
  EXPECT_EQ(tries_in_a_second(), 10);
  pacer.Accepted();
  EXPECT_EQ(tries_in_a_second(), at_first);
}

}  // namespace
}  // namespace weft::test
