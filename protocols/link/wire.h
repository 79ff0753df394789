#pragma once

#include <cstdint>
#include <span>

#include "core/bytes.h"

// Control traffic between two stations. A packet is a PacketHeader and then either a greeting (an
// Introduction, and a RailIntroduction for each rail) or any number of records, each a RecordHeader
// and its body.

namespace weft::link {

inline constexpr uint32_t kMagic = 0x74666557;  // "Weft"

struct Versions {
  uint16_t newest;
  uint16_t oldest;
};
// Two sides use the newest wire version that both speak.
inline constexpr Versions kWireVersions = {.newest = 2, .oldest = 2};

// The most NICs that one connection can use.
inline constexpr size_t kMostRails = 8;

// The most messages that a receiver may let a peer send ahead of their receives.
inline constexpr uint32_t kMostCredits = 256;

// A bit for each.
using RailSet = uint8_t;
static_assert(kMostRails <= 8 * sizeof(RailSet));
constexpr RailSet OnlyRail(size_t rail) { return static_cast<RailSet>(1U << rail); }

// Every station takes packets of this size, which is within one packet of every provider.
inline constexpr size_t kSmallestPacket = 2048;
inline constexpr size_t kLargestPacket = 65536;

// Random, so that a new endpoint at an old address is not mistaken for its predecessor.
enum class EndpointId : uint64_t {};
// Random. Names one connection, from its listen on.
enum class Token : uint64_t {};

enum class ProtocolId : uint8_t { kSendrecv = 1, kRdma = 2, kOnesided = 3 };

// Which of NCCL's own protocols a rank may use beside Simple, as bits. Under both, a GPU reads a
// buffer while it is being filled.
using LlProtocols = uint8_t;
inline constexpr LlProtocols kLl = 1;
inline constexpr LlProtocols kLl128 = 2;

// What both ends of a connection must have alike.
struct Dialect {
  ProtocolId protocol;
  uint8_t max_receives;
  // Ranks that differ in this would choose differently, and wait for each other for ever.
  LlProtocols ll_protocols = 0;
};

// A protocol's optional abilities, one bit each. A connection has those that both ends name.
using Features = uint32_t;

using WireAddress = ShortString<63>;

enum class PacketKind : uint8_t {
  kRecords = 0,
  // Greetings. They are not numbered, since each tries one path, which may lead nowhere. A Hello
  // both opens a path and probes it.
  kHello = 1,
  kWelcome = 2,
  // In place of a Welcome, or unasked: the sender has given its peer up.
  kFarewell = 3,
};

struct PacketHeader {
  uint32_t magic;
  uint16_t version;
  PacketKind kind;
  uint8_t from_rail;
  EndpointId from;
  EndpointId to;
  // Counts the packets that hold records; one without records only acknowledges. In a Hello it
  // counts the rounds of calls, and a Welcome echoes that.
  uint32_t sequence;
  // How many such packets the sender of this one has consumed.
  uint32_t acknowledged;
};
static_assert(sizeof(PacketHeader) == 32);

struct Introduction {
  ShortString<59> host;
  uint32_t process;
  // The largest that it takes.
  uint32_t packet_size;
  uint8_t rails;
  // Whether the last of them is a standby.
  uint8_t has_standby;
  // Changes when the sender has had no answer over this path for so long that it has moved to a new
  // connection. The answers are probably stuck as well.
  uint16_t renewals;
  // Of the listener that it is calling, if this is its first.
  Token listener;
  // What it is waiting for.
  uint32_t sends;
  uint32_t receives;
};
static_assert(sizeof(Introduction) == 88);

// Counts the changes of one rail's data endpoint. It takes writes only while this is even.
enum class Epoch : uint32_t {};
constexpr bool IsOpen(Epoch epoch) { return static_cast<uint32_t>(epoch) % 2 == 0; }
constexpr Epoch After(Epoch epoch) { return Epoch{static_cast<uint32_t>(epoch) + 1}; }

struct RailIntroduction {
  WireAddress control;
  WireAddress data;
  Epoch epoch;
};
static_assert(sizeof(RailIntroduction) == 132);

struct RailEpoch {
  uint32_t rail;
  Epoch epoch;
};
static_assert(sizeof(RailEpoch) == 8);

struct EpochChange {
  RailEpoch now;
  WireAddress data;
};
static_assert(sizeof(EpochChange) == 72);

struct RailPair {
  uint8_t local;
  uint8_t remote;

  bool operator==(const RailPair&) const = default;
};

// As its sender sees them.
struct PathOut {
  RailPair out;
  RailPair working;
  // Though it answers.
  uint8_t writes_fail;
};
static_assert(sizeof(PathOut) == 5);

// A record of an unknown type is skipped, so a feature can add its own.
enum class RecordType : uint16_t {
  // The link's own.
  kConfirm = 1,    // value: how many sends precede it, to be echoed
  kConfirmed = 2,  // value: that number
  kGoodbye = 3,    // the endpoint is closing; value: whether all of its writes have ended
  kPathOut = 4,    // body: a PathOut
  kFence = 5,      // close this data endpoint of yours; body: a RailEpoch
  kEpoch = 6,      // body: an EpochChange
  kEpochSeen = 7,  // and, for a closing one, our writes to it have ended; body: that RailEpoch

  // The handshake.
  kConnect = 16,  // value: the Features on offer; body: the Dialect
  kAccept = 17,   // value: the Features agreed; body: the protocol's terms
  kReject = 18,   // value: a Rejection

  // The sendrecv protocol. Each value counts one connection's messages from its start.
  kPosted = 32,    // to senders; body: a Grant for each
  kSizes = 33,     // to the sender: this many receives are posted; body: the sizes of the last ones
  kAsk = 34,       // to the receiver: report receives as they are posted, up to this many
  kAskSizes = 35,  // the same, and from now on with their sizes
  kTooLong = 36,   // to the receiver: the message after this many did not fit, and is not sent
  kEnd = 37,       // to the receiver: this many were sent, and no more will be
  kStop = 38,      // to the sender: the receiver has closed
  kSent = 39,      // to the receiver: this many were sent so far

  // The rdma protocol; see protocols/rdma/wire.h. Where there is a body, the value is NCCL's tag.
  kEager = 48,     // to the receiver; body: an EagerHeader and the message
  kAdvert = 49,    // to the sender; body: an AdvertHeader, and a Target for each rail
  kWritten = 50,   // to the receiver; body: a Written
  kWant = 51,      // to the receiver; body: a Want
  kCredit = 52,    // to all senders; value: how many credits come back
  kHalt = 53,      // to the sender: the receiver has closed; value: whether all buffers were filled
  kHalted = 54,    // to the receiver: nothing more will come; value: the immediates sent in all
  kDoubt = 55,     // to the receiver; body: a Doubt
  kStanding = 56,  // to the sender; body: a Standing
  kRetarget = 57,  // to the sender; body: a Retarget
  kSum = 58,       // to the receiver; body: a PieceSum
  kTally = 59,     // to the receiver; value: the immediates sent so far

  // The one-sided layer; see protocols/onesided/wire.h. In each, the value counts the puts, gets
  // and atomics that its sender has served for its addressee.
  kMessage = 64,        // token: a MessageLabel; body: the message, or its next part
  kMessageCredit = 65,  // token: how many bytes of credit come back
  kPut = 66,            // body: a Spot and the bytes
  kPutAndSignal = 67,   // token: the addend; body: a Spot for each, and the bytes
  kGet = 68,            // token: the size; body: a Spot
  kAtomic = 69,         // body: an AtomicRequest
  kServed = 70,         // only the count
  kResult = 71,         // of the request after that count; token: a Refusal; body: what was read
  kKeyQuery = 72,       // token: a RegionId
  kKey = 73,            // for the oldest query; body: the region's Key, unless it is gone
};

enum class Rejection : uint32_t { kNoListener = 1, kAlreadyConnected = 2, kOtherDialect = 3 };

struct RecordHeader {
  RecordType type;
  uint16_t body_size;
  uint32_t value;
  Token token;
};
static_assert(sizeof(RecordHeader) == 16);

// The largest body that a record can have in a packet of that size.
constexpr size_t LargestBodyIn(size_t packet_size) {
  return packet_size - sizeof(PacketHeader) - sizeof(RecordHeader);
}

struct Record {
  RecordType type;
  Token token{};
  uint32_t value = 0;
  std::span<const std::byte> body;
};

// Writes a record whose body goes on with `payload`.
[[gnu::always_inline]] inline void Encode(const Record& record, std::span<const std::byte> payload,
                                          std::byte* out) {
  const auto body_size = static_cast<uint16_t>(record.body.size() + payload.size());
  const RecordHeader header{record.type, body_size, record.value, record.token};
  Emit(payload, Emit(record.body, Emit(BytesOf(header), out)));
}

// Compares counts that wrap and lie within 2^31 of each other.
constexpr bool Precedes(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) < 0; }

}  // namespace weft::link
