#include "tests/fuzz/raw_peer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/crc32c.h"
#include "protocols/sendrecv/terms.h"

namespace weft::fuzz {
namespace {

using link::RecordType;
using enum link::RecordType;
using Direction = Comm::Direction;

constexpr size_t kLongestBody = link::LargestBodyIn(link::kSmallestPacket);
constexpr uint32_t kCredits = 4;
constexpr link::Features kUsualFeatures = rdma::kEagerFeature | rdma::kNarrowImmediateFeature;

constexpr std::array kHandshakeTypes = {kConnect, kAccept, kConnect, kAccept, kReject};
constexpr std::array kRdmaTypes = {kEager, kAdvert, kWritten, kEager, kAdvert, kWant, kCredit};
constexpr std::array kSendrecvTypes = {kPosted, kSizes, kAsk, kAskSizes, kTooLong};
constexpr std::array kRecoveryTypes = {kDoubt, kStanding, kRetarget, kSum};
// Records that affect all comms with the peer.
constexpr std::array kLinkWideTypes = {kPathOut, kFence, kEpoch, kEpochSeen, kSent, kTally};
// Most of these records close something, so they are chosen rarely.
constexpr std::array kRareTypes = {kConfirm, kConfirmed, kHalt, kHalted, kEnd, kStop, kGoodbye};

Direction AddresseeOf(RecordType type) {
  constexpr std::array kToSenders = {kAccept, kReject, kPosted,   kSizes,   kStop,
                                     kAdvert, kHalt,   kStanding, kRetarget};
  return std::ranges::count(kToSenders, type) != 0 ? Direction::kSend : Direction::kReceive;
}

// Usually removes and returns the oldest CTS. Invents one if the queue is empty.
RawPeer::Connection::Advert TakeAdvert(RawPeer::Connection& connection, Input& input) {
  auto& adverts = connection.adverts;
  if (adverts.empty())
    return {input.Tag(),
            {.ordinal = static_cast<rdma::Ordinal>(input.Below(4)), .slot = rdma::Slot{0}}};
  if (input.OneIn(3)) return input.Pick(adverts);
  const auto oldest = adverts.front();
  adverts.pop_front();
  connection.next_ordinals[oldest.tag] = oldest.header.ordinal + 1;
  return oldest;
}

rdma::Ordinal TakeOrdinal(rdma::Ordinal& next, Input& input) {
  const auto ordinal = static_cast<rdma::Ordinal>(input.Near(static_cast<uint32_t>(next)));
  ++next;
  return ordinal;
}

}  // namespace

RawPeer::RawPeer(Stage& stage, RawLink& link, std::vector<link::Token> strangers,
                 fabric::RemoteBuffer sink)
    : stage_(stage), link_(link), strangers_(std::move(strangers)), sink_(sink) {}

RawPeer::Connection& RawPeer::Add(link::Token token, Direction direction) {
  return connections_.emplace_back(Connection{token, direction});
}

void RawPeer::Poll() {
  link_.Poll([this](const link::Record& record) { Hear(record); });
}

void RawPeer::SendHandshake(Input& input) { Forge(input.Pick(kHandshakeTypes), input); }

void RawPeer::SendRecord(Input& input) {
  if (input.OneIn(32)) return Forge(static_cast<RecordType>(input.Below(64)), input);
  if (input.OneIn(8)) return Forge(input.Pick(kRareTypes), input);
  if (input.OneIn(12)) return Forge(input.Pick(kLinkWideTypes), input);
  if (stage_.rdma() && input.OneIn(5)) return Forge(input.Pick(kRecoveryTypes), input);
  Forge(stage_.rdma() ? input.Pick(kRdmaTypes) : input.Pick(kSendrecvTypes), input);
}

void RawPeer::SendData(Input& input) {
  if (link_.data_address().empty()) return;
  Connection& connection = Choose(Direction::kReceive, input);
  const uint32_t size = input.Size();
  const uint32_t count = connection.count++;
  if (!stage_.rdma()) {
    const uint64_t tag = connection.tag_prefix | (input.Near(count) & sendrecv::kSequenceMask);
    return link_.port().SendTagged(link_.data_address(), tag, Pattern(input.Byte(), size));
  }
  const rdma::Immediate right{TakeAdvert(connection, input).header.slot, (1 + input.Below(3)) % 3,
                              0};
  link_.port().Write(link_.data_address(), sink_, size,
                     input.Near(static_cast<uint32_t>(right.Encode())));
}

void RawPeer::Offer(Connection& connection, Input& input) {
  const Draft offer = DraftOffer(connection, input);
  link_.Queue({offer.type, connection.token, offer.value, offer.body});
}

void RawPeer::Serve(Connection& connection, std::span<const std::byte> message) {
  Input honest;
  Draft draft{kEager};
  if (connection.direction == Direction::kSend) {
    draft = stage_.rdma() ? DraftRdma(kAdvert, connection, honest)
                          : DraftSendrecv(kSizes, connection, honest);
  } else if (stage_.rdma()) {
    Append(draft.body, rdma::EagerHeader{TakeOrdinal(connection.next_ordinals[0], honest), 0});
    draft.body.insert(draft.body.end(), message.begin(), message.end());
  } else {
    return link_.port().SendTagged(link_.data_address(), connection.tag_prefix | connection.count++,
                                   message);
  }
  link_.Queue({draft.type, connection.token, draft.value, draft.body});
}

RawPeer::Connection& RawPeer::Choose(Direction direction, Input& input) {
  const bool either = input.OneIn(32);
  std::vector<Connection*> choices;
  for (Connection& connection : connections_) {
    if (!connection.spared && (either || connection.direction == direction))
      choices.push_back(&connection);
  }
  if (choices.empty()) return unknown_;
  return *(input.OneIn(4) ? input.Pick(choices) : choices.back());
}

link::Token RawPeer::TokenFor(const Connection& connection, Input& input) const {
  if (!input.OneIn(16)) return connection.token;
  return input.OneIn(2) ? input.Any<link::Token>() : input.Pick(strangers_);
}

void RawPeer::Forge(RecordType type, Input& input) {
  Connection& connection = Choose(AddresseeOf(type), input);
  Draft draft{type};
  if (type == kConnect || type == kAccept) {
    draft = DraftOffer(connection, input);
    draft.value = input.Near(draft.value);
  } else if (std::ranges::count(kRecoveryTypes, type) != 0) {
    draft = DraftRecovery(type, connection, input);
  } else if (type >= kEager) {
    draft = DraftRdma(type, connection, input);
  } else if (type >= kPosted) {
    draft = DraftSendrecv(type, connection, input);
  } else if (type >= kPathOut && type <= kEpochSeen) {
    draft = DraftOfPaths(type, input);
  } else {
    draft.value = input.Near(type == kConfirmed ? round_to_confirm_ : input.Below(4));
  }
  const link::Token token = TokenFor(connection, input);
  const bool damaged = input.Damage(draft.body, kLongestBody);
  // Never targets an exempt connection, whose id the fuzzer can learn from traced comparisons.
  for (const Connection& other : connections_) {
    if (!other.spared) continue;
    if (token == other.token ||
        (type == kPosted && !std::ranges::search(draft.body, BytesOf(other.token)).empty()))
      return;
  }
  // A corrupted CTS or rkey makes a write fail, and the write then stays unconfirmed until the peer
  // resets its endpoint.
  forfeited_ |= type == kGoodbye || (type == kHalted && draft.value != 0) ||
                std::ranges::count(kLinkWideTypes, type) != 0 ||
                ((type == kAdvert || type == kRetarget) && damaged);
  link_.Queue({type, token, draft.value, draft.body});
}

RawPeer::Draft RawPeer::DraftOffer(Connection& connection, Input& input) const {
  link::Features features =
      stage_.rdma() ? kUsualFeatures & ~(input.OneIn(3) ? input.Below(4) : 0) : 0;
  connection.checksummed = stage_.rdma() && !stage_.has_gpu() && input.OneIn(4);
  if (connection.checksummed) features |= rdma::kChecksumFeature;
  Draft draft{connection.direction == Direction::kSend ? kAccept : kConnect, features};
  const uint32_t credits = input.OneIn(4) ? input.Byte() : kCredits;
  const uint32_t largest = input.OneIn(4) ? input.Any<uint32_t>() : kEagerLimit;
  if (draft.type == kConnect) {
    Append(draft.body, stage_.dialect());
  } else if (stage_.rdma()) {
    Append(draft.body, rdma::Terms{credits, largest, stage_.has_gpu()});
  } else {
    Append(draft.body, sendrecv::Terms{0, credits, largest});
  }
  return draft;
}

RawPeer::Draft RawPeer::DraftRdma(RecordType type, Connection& connection, Input& input) {
  const int tag = input.Tag();
  rdma::Ordinal& next = connection.next_ordinals[tag];
  Draft draft{type, static_cast<uint32_t>(tag)};
  if (type == kEager) {
    const rdma::Ordinal ordinal = TakeOrdinal(next, input);
    // A receiver that may have GPU memory accepts no message on credit.
    Append(draft.body, rdma::EagerHeader{ordinal, input.OneIn(8) == stage_.has_gpu()});
    const uint32_t size = input.OneIn(16) ? input.Size() : input.Size() % (kEagerLimit + 1);
    const auto message = Pattern(input.Byte(), size);
    if (connection.checksummed) Append(draft.body, input.Near(Crc32c(message)));
    draft.body.insert(draft.body.end(), message.begin(), message.end());
  } else if (type == kAdvert) {
    const rdma::AdvertHeader header{TakeOrdinal(next, input), stage_.has_gpu() && input.OneIn(2),
                                    input.Size(),
                                    input.OneIn(4) ? rdma::Slot::kNone : rdma::Slot{input.Near(0)}};
    Append(draft.body, header);
    for (size_t rail = 0; header.size != 0 && rail < link_.rails(); ++rail) {
      Append(draft.body, link_.port().target());
    }
  } else if (type == kWritten) {
    const Connection::Advert advert = TakeAdvert(connection, input);
    draft.value = static_cast<uint32_t>(advert.tag);
    Append(draft.body,
           rdma::Written{advert.header.ordinal, static_cast<uint16_t>(input.Below(8) / 6),
                         input.Near(advert.header.size), stage_.has_gpu() ? input.Near(1) : 0});
  } else if (type == kWant) {
    Append(draft.body, rdma::Want{next + input.Near(input.Byte())});
  } else {
    draft.value = input.Near(type == kCredit ? 1 : connection.count);
  }
  return draft;
}

RawPeer::Draft RawPeer::DraftRecovery(RecordType type, Connection& connection, Input& input) {
  // Prefers a CTS from the worker, as status queries and checksums need. Without one, names one of
  // our latest sequence numbers.
  Connection::Advert advert{input.Tag(), {.slot = rdma::Slot::kNone}};
  advert.header.ordinal = connection.next_ordinals[advert.tag] + (UINT16_MAX - input.Below(3));
  if (!connection.adverts.empty()) advert = input.Pick(connection.adverts);
  const rdma::AdvertHeader& header = advert.header;
  const auto rail = static_cast<uint16_t>(input.Near(0));
  Draft draft{type, static_cast<uint32_t>(advert.tag)};
  if (type == kDoubt) {
    Append(draft.body, rdma::Doubt{header.ordinal, 0, header.slot});
  } else if (type == kStanding) {
    Append(draft.body, rdma::Standing{header.ordinal, input.OneIn(4), input.OneIn(2)});
  } else if (type == kRetarget) {
    Append(draft.body, rdma::Retarget{header.ordinal, rail, 0, link_.port().target()});
  } else {
    Append(draft.body,
           rdma::PieceSum{header.ordinal, rail, input.Near(0), input.Near(header.size), 0});
  }
  return draft;
}

RawPeer::Draft RawPeer::DraftOfPaths(RecordType type, Input& input) {
  const auto rail = [&input] { return static_cast<uint8_t>(input.Near(input.Below(2))); };
  const link::RailEpoch epoch{rail(), link::Epoch{input.Near(input.Below(4))}};
  Draft draft{type};
  if (type == kPathOut) {
    Append(draft.body, link::PathOut{{rail(), rail()}, {rail(), rail()}, input.Byte()});
  } else if (type == kEpoch) {
    Append(draft.body,
           link::EpochChange{epoch, link::WireAddress::From(link_.ClaimedAddress(input))});
  } else {
    Append(draft.body, epoch);
  }
  return draft;
}

RawPeer::Draft RawPeer::DraftSendrecv(RecordType type, Connection& connection, Input& input) const {
  Draft draft{type, input.Near(connection.count)};
  if (type == kPosted) {
    connection.count += 1 + input.Below(3);
    do {
      Append(draft.body,
             sendrecv::Grant{TokenFor(connection, input), input.Near(connection.count)});
    } while (draft.body.size() < kEagerLimit && input.OneIn(8));
  } else if (type == kSizes) {
    for (uint32_t left = 1 + input.Below(3); left != 0; --left, ++draft.value, ++connection.count) {
      Append(draft.body, input.Near(input.Size()));
    }
  } else if (type == kAsk || type == kAskSizes) {
    draft.value += input.Byte();
  } else if (type == kTooLong) {
    ++connection.count;
  }
  return draft;
}

void RawPeer::Hear(const link::Record& record) {
  if (record.type == kConfirm) round_to_confirm_ = record.value;
  const auto connection = std::ranges::find(connections_, record.token, &Connection::token);
  if (connection == connections_.end()) return;
  connection->called |= record.type == kConnect;
  auto body = record.body;
  if (record.type == kAccept && !stage_.rdma()) {
    connection->tag_prefix = Consume<sendrecv::Terms>(body).value_or(sendrecv::Terms{}).tag_prefix;
  } else if (record.type == kAdvert) {
    if (const auto header = Consume<rdma::AdvertHeader>(body)) {
      connection->adverts.push_back({static_cast<int>(record.value), *header});
    }
  }
}

}  // namespace weft::fuzz
