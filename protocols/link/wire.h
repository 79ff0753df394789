#pragma once

#include <cstdint>
#include <span>

#include "core/bytes.h"

// Control traffic between two endpoints. A packet is a PacketHeader, an Introduction if the header
// says so, and any number of records, each a RecordHeader and its body.

namespace weft::link {

inline constexpr uint32_t kMagic = 0x74666557;  // "Weft"
inline constexpr uint16_t kWireVersion = 1;

// Holds some sixty records, and is within one packet of every provider.
inline constexpr size_t kPacketSize = 1024;

// Random, so that a new endpoint at an old address is not mistaken for its predecessor.
enum class EndpointId : uint64_t {};
// Random. Names one connection, from its listen on.
enum class Token : uint64_t {};

enum class ProtocolId : uint16_t { kSendrecv = 1 };

using WireAddress = ShortString<63>;

struct PacketHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t has_introduction;
  EndpointId from;
  EndpointId to;
  // Counts the packets that hold records. One without records only acknowledges.
  uint32_t sequence;
  // How many such packets the sender of this one has consumed.
  uint32_t acknowledged;
};
static_assert(sizeof(PacketHeader) == 32);

struct Introduction {
  WireAddress address;
  ShortString<59> host;
  uint32_t process;
};
static_assert(sizeof(Introduction) == 128);

enum class RecordType : uint16_t {
  // The link's own.
  kConfirm = 1,    // value: a round number, to be echoed
  kConfirmed = 2,  // value: that number
  kGoodbye = 3,    // the endpoint is closing

  // The handshake.
  kConnect = 16,  // value: the ProtocolId
  kAccept = 17,   // body: the protocol's terms
  kReject = 18,   // value: a Rejection

  // The sendrecv protocol. Each value counts one connection's messages from its start.
  kPosted = 32,    // to senders; body: a Grant for each
  kSizes = 33,     // to the sender: this many receives are posted; body: the sizes of the last ones
  kAsk = 34,       // to the receiver: report receives as they are posted, up to this many
  kAskSizes = 35,  // the same, and from now on with their sizes
  kTooLong = 36,   // to the receiver: the message after this many did not fit, and is not sent
  kEnd = 37,       // to the receiver: this many were sent, and no more will be
  kStop = 38,      // to the sender: the receiver has closed
};

enum class Rejection : uint32_t { kNoListener = 1, kAlreadyConnected = 2, kOtherProtocol = 3 };

struct RecordHeader {
  RecordType type;
  uint16_t body_size;
  uint32_t value;
  Token token;
};
static_assert(sizeof(RecordHeader) == 16);

inline constexpr size_t kRoomForRecords = kPacketSize - sizeof(PacketHeader) - sizeof(Introduction);

struct Record {
  RecordType type;
  Token token{};
  uint32_t value = 0;
  std::span<const std::byte> body;
};

// Compares counts that wrap and lie within 2^31 of each other.
constexpr bool Precedes(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) < 0; }

}  // namespace weft::link
