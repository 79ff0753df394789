#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "protocols/link/wire.h"

namespace weft::onesided {

// What may be done to a region, as bits. Any region may be the source of a put.
using Rights = uint8_t;
// The destination of a get.
inline constexpr Rights kLocalWrite = 1;
inline constexpr Rights kRemoteRead = 2;
inline constexpr Rights kRemoteWrite = 4;
inline constexpr Rights kRemoteAtomic = 8;
inline constexpr Rights kRemoteRights = kRemoteRead | kRemoteWrite | kRemoteAtomic;
inline constexpr Rights kAllRights = kLocalWrite | kRemoteRights;

// Random, as whoever names one is given the region's key.
enum class RegionId : uint64_t {};

// Why an access is not made.
enum class Refusal : uint64_t {
  kNone = 0,
  kStaleKey = 1,
  kOutOfRange = 2,
  kNoRight = 3,
  kMisaligned = 4,
  // It asks the target's CPU for what only its NIC may do, or is otherwise unsound.
  kMalformed = 5,
};
absl::Status Explain(Refusal refusal);

// All that a peer needs to reach a region, as plain bytes that may travel by any means.
struct Key {
  // The region as one of its owner's NICs knows it.
  struct Door {
    // Of its first byte.
    uint64_t address;
    uint64_t key;
    link::Epoch epoch;
    uint32_t reserved;
  };

  static constexpr uint32_t kFormat = 0x31794b57;  // "WKy1"
  // Traits.
  static constexpr uint16_t kOnGpu = 1;
  // Its atomics are applied by the owner's first NIC, and never by its CPU.
  static constexpr uint16_t kNativeAtomics = 2;
  // A door serves only in its epoch.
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
  // How many doors there are.
  uint8_t rails;
  link::EndpointId owner;
  RegionId region;
  // In its owner's address space.
  uint64_t address;
  uint64_t size;
  std::array<Door, link::kMostRails> doors;
};
static_assert(sizeof(Key) == 232 && Packed<Key>);

}  // namespace weft::onesided
