#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "protocols/link/wire.h"

namespace weft::onesided {

// A bit set of the accesses that a region allows. Any region may be the source of a put.
using Rights = uint8_t;
// Lets the region be the destination of a get.
inline constexpr Rights kLocalWrite = 1;
inline constexpr Rights kRemoteRead = 2;
inline constexpr Rights kRemoteWrite = 4;
inline constexpr Rights kRemoteAtomic = 8;
inline constexpr Rights kRemoteRights = kRemoteRead | kRemoteWrite | kRemoteAtomic;
inline constexpr Rights kAllRights = kLocalWrite | kRemoteRights;

// Random, because any peer that queries a region's id is given its rkey.
enum class RegionId : uint64_t {};

// Why an access is rejected.
enum class Refusal : uint64_t {
  kNone = 0,
  kStaleKey = 1,
  kOutOfRange = 2,
  kNoRight = 3,
  kMisaligned = 4,
  // The request is invalid, or asks the target's CPU for an access that only its NIC may make.
  kMalformed = 5,
};
absl::Status Explain(Refusal refusal);

// Everything that a peer needs to access a region, as plain bytes that can be exchanged out of
// band.
struct Key {
  // The region's registration on one of its owner's NICs.
  struct Door {
    // The RMA address of the region's first byte.
    uint64_t address;
    uint64_t key;
    link::Epoch epoch;
    uint32_t reserved;
  };

  static constexpr uint32_t kFormat = 0x31794b57;  // "WKy1"
  // Bits of `flags`.
  static constexpr uint16_t kOnGpu = 1;
  // The owner's first NIC applies the region's atomics, and its CPU never does.
  static constexpr uint16_t kNativeAtomics = 2;
  // Each RailKey is valid only in its epoch, as an endpoint reset ends the registration.
  static constexpr uint16_t kBoundToEndpoint = 4;

  static absl::StatusOr<Key> Unpack(std::span<const std::byte> bytes);
  std::span<const std::byte> packed() const { return BytesOf(*this); }

  bool sound() const { return format == kFormat && rails <= doors.size(); }
  bool Has(uint16_t trait) const { return (traits & trait) != 0; }
  Refusal Judge(uint64_t first, uint64_t length, Rights needed) const {
    if ((rights & needed) == 0) return Refusal::kNoRight;
    if (first < address || length > size || first - address > size - length) {
      return Refusal::kOutOfRange;
    }
    return needed == kRemoteAtomic && first % length != 0 ? Refusal::kMisaligned : Refusal::kNone;
  }

  uint32_t format;
  uint16_t traits;
  Rights rights;
  // The number of valid entries in `rail_keys`.
  uint8_t rails;
  link::EndpointId owner;
  RegionId region;
  // The region's virtual address in its owner's process.
  uint64_t address;
  uint64_t size;
  std::array<Door, link::kMostRails> doors;
};
static_assert(sizeof(Key) == 232 && Packed<Key>);

}  // namespace weft::onesided
