#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "protocols/control/wire.h"

namespace weft::onesided {

// A bit set of the accesses that a region allows. Any region may be the source of a put.
using AccessFlags = uint8_t;
// Lets the region be the destination of a get.
inline constexpr AccessFlags kLocalWrite = 1;
inline constexpr AccessFlags kRemoteRead = 2;
inline constexpr AccessFlags kRemoteWrite = 4;
inline constexpr AccessFlags kRemoteAtomic = 8;
inline constexpr AccessFlags kRemoteAccess = kRemoteRead | kRemoteWrite | kRemoteAtomic;
inline constexpr AccessFlags kAllAccess = kLocalWrite | kRemoteAccess;

// Random, because any peer that queries a region's id is given its rkey.
enum class RegionId : uint64_t {};

// Why an access is rejected.
enum class AccessError : uint64_t {
  kNone = 0,
  kStaleKey = 1,
  kOutOfRange = 2,
  kNoPermission = 3,
  kMisaligned = 4,
  // The request is invalid, or asks the target's CPU for an access that only its NIC may make.
  kMalformed = 5,
};
absl::Status AccessErrorToStatus(AccessError error);

// Everything that a peer needs to access a region, as plain bytes that can be exchanged out of
// band.
struct Rkey {
  // The region's registration on one of its owner's NICs.
  struct RailKey {
    // The RMA address of the region's first byte.
    uint64_t address;
    uint64_t key;
    control::Epoch epoch;
    uint32_t reserved;
  };

  static constexpr uint32_t kFormat = 0x31794b57;  // "WKy1"
  // Bits of `flags`.
  static constexpr uint16_t kOnGpu = 1;
  // The owner's first NIC applies the region's atomics, and its CPU never does.
  static constexpr uint16_t kNativeAtomics = 2;
  // Each RailKey is valid only in its epoch, as an endpoint reset ends the registration.
  static constexpr uint16_t kBoundToEndpoint = 4;

  static absl::StatusOr<Rkey> Unpack(std::span<const std::byte> bytes);
  std::span<const std::byte> packed() const { return BytesOf(*this); }

  bool is_valid() const { return format == kFormat && rails <= rail_keys.size(); }
  // For the region's users, to whom the owner's rails are remote.
  bool HasKeyOn(control::RemoteRail rail) const { return Index(rail) < rails; }
  const RailKey& KeyOn(control::RemoteRail rail) const { return rail_keys[Index(rail)]; }
  bool HasFlag(uint16_t flag) const { return (flags & flag) != 0; }
  AccessError CheckAccess(uint64_t first, uint64_t length, AccessFlags needed) const {
    if ((access & needed) == 0) return AccessError::kNoPermission;
    if (first < address || length > size || first - address > size - length) {
      return AccessError::kOutOfRange;
    }
    return needed == kRemoteAtomic && first % length != 0 ? AccessError::kMisaligned
                                                          : AccessError::kNone;
  }

  uint32_t format;
  uint16_t flags;
  AccessFlags access;
  // The number of valid entries in `rail_keys`.
  uint8_t rails;
  control::WorkerId owner;
  RegionId region;
  // The region's virtual address in its owner's process.
  uint64_t address;
  uint64_t size;
  std::array<RailKey, control::kMaxRails> rail_keys;
};
static_assert(sizeof(Rkey) == 232 && Packed<Rkey>);

}  // namespace weft::onesided
