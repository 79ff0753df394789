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
inline constexpr Versions kWireVersions = {.newest = 1, .oldest = 1};

// The most NICs that one connection can use.
inline constexpr size_t kMostRails = 8;

// Every station takes packets of this size, which is within one packet of every provider.
inline constexpr size_t kSmallestPacket = 2048;
inline constexpr size_t kLargestPacket = 65536;

// Random, so that a new endpoint at an old address is not mistaken for its predecessor.
enum class EndpointId : uint64_t {};
// Random. Names one connection, from its listen on.
enum class Token : uint64_t {};

enum class ProtocolId : uint8_t { kSendrecv = 1, kRdma = 2 };

// What both ends of a connection must have alike.
struct Dialect {
  ProtocolId protocol;
  uint8_t max_receives;
};

// A protocol's optional abilities, one bit each. A connection has those that both ends name.
using Features = uint32_t;

using WireAddress = ShortString<63>;

enum class PacketKind : uint8_t {
  kRecords = 0,
  // Greetings. They are not numbered, since each tries one path, which may lead nowhere.
  kHello = 1,
  kWelcome = 2,
};

struct PacketHeader {
  uint32_t magic;
  uint16_t version;
  PacketKind kind;
  uint8_t from_rail;
  EndpointId from;
  EndpointId to;
  // Counts the packets that hold records. One without records only acknowledges.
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
  uint32_t rails;
};
static_assert(sizeof(Introduction) == 72);

struct RailIntroduction {
  WireAddress control;
  WireAddress data;
};
static_assert(sizeof(RailIntroduction) == 128);

// A record of an unknown type is skipped, so a feature can add its own.
enum class RecordType : uint16_t {
  // The link's own.
  kConfirm = 1,    // value: a round number, to be echoed
  kConfirmed = 2,  // value: that number
  kGoodbye = 3,    // the endpoint is closing; value: whether all of its writes have ended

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

  // The rdma protocol; see protocols/rdma/wire.h. Where there is a body, the value is NCCL's tag.
  kEager = 48,    // to the receiver; body: an EagerHeader and the message
  kAdvert = 49,   // to the sender; body: an AdvertHeader, and a Target for each rail
  kWritten = 50,  // to the receiver; body: a Written
  kWant = 51,     // to the receiver; body: a Want
  kCredit = 52,   // to all senders; value: how many credits come back
  kHalt = 53,     // to the sender: the receiver has closed
  kHalted = 54,   // to the receiver: nothing more will come; value: the immediates sent in all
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
