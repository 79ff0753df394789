#pragma once

#include <algorithm>

#include "nccl_api/abi.h"

namespace weft::nccl {

// Copies the members that both versions have, and zeroes the rest.
template <int kTo, int kFrom>
Properties<kTo> Convert(const Properties<kFrom>& from) {
  constexpr int kCommon = std::min(kTo, kFrom);
  Properties<kTo> to{};
  to.name = from.name;
  to.pci_path = from.pci_path;
  to.guid = from.guid;
  to.memory_kinds = from.memory_kinds;
  to.megabits_per_second = from.megabits_per_second;
  to.port = from.port;
  to.latency_microseconds = from.latency_microseconds;
  to.max_comms = from.max_comms;
  to.max_receives = from.max_receives;
  if constexpr (kCommon >= 7) {
    to.device_type = from.device_type;
    to.device_version = from.device_version;
  }
  if constexpr (kCommon >= 8) to.registration_is_global = from.registration_is_global;
  if constexpr (kCommon >= 9) {
    to.force_flush = from.force_flush;
    to.fused.count = from.fused.count;
    std::copy_n(from.fused.members.begin(), FusedDevices<kCommon>{}.members.size(),
                to.fused.members.begin());
    to.max_p2p_bytes = from.max_p2p_bytes;
    to.max_collective_bytes = from.max_collective_bytes;
  }
  if constexpr (kCommon >= 11) to.max_multi_request_size = from.max_multi_request_size;
  if constexpr (kCommon >= 12) {
    to.rail = from.rail;
    to.plane = from.plane;
  }
  return to;
}

// Implements getProperties for kVersion with a function that fills in the newest layout.
template <int kVersion, Result (*kGetNewest)(int device, Properties<12>*)>
Result GetPropertiesAs(int device, Properties<kVersion>* out) {
  Properties<12> all{};
  const Result result = kGetNewest(device, out != nullptr ? &all : nullptr);
  if (result == Result::kSuccess && out != nullptr) *out = Convert<kVersion>(all);
  return result;
}

}  // namespace weft::nccl
