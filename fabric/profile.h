#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/settings.h"

namespace weft::fabric {

// What Weft must know about a provider and cannot learn from fi_info.
struct Profile {
  // What the target of a write with immediate data learns.
  enum class Immediate { kUnsupported, kWithoutLength, kWithLength };

  // As from ProviderOf, such as "tcp;ofi_rxm".
  std::string_view provider;
  // The lowest wins when several providers are present.
  int rank;
  // Serves only when FI_PROVIDER names it.
  bool only_when_named;
  // Its domains are the host's IP interfaces.
  bool over_ip;
  // Unmatched messages per peer that it takes without stalling the others.
  uint64_t unexpected_count;
  // The largest send that it completes although no receive is posted.
  uint64_t unexpected_size;
  // The rdma protocol's control packets, which hold its small messages: large where a call
  // into the provider costs more than copying.
  size_t packet_size = 4096;
  // Whether rdma is the default, provided that the NIC does not merely emulate writes.
  bool prefers_rdma = false;
  Immediate immediate = Immediate::kWithoutLength;
  // A message that overruns its receive breaks the connection (ofi_rxm) or the process (shm).
  bool truncation_is_harmful = false;
  // A write's completion shows that its bytes are in the target's memory, if that is asked for.
  // On verbs it shows only that they have reached the target's NIC.
  bool confirms_delivery = true;
  // Fewer than it would accept, where posting all of those would leave unmatched messages no room.
  uint64_t most_posted_receives = UINT64_MAX;
};

// fi_info's name for the provider, except that efa-direct is told apart from efa.
std::string_view ProviderOf(const fi_info& entry);

// An unknown provider gets cautious limits.
Profile ProfileOf(std::string_view provider, uint32_t libfabric_version, const Settings& settings);

// Whether an FI_PROVIDER list asks for every layer of `provider`.
bool IsNamed(std::string_view provider, std::string_view fi_provider);

}  // namespace weft::fabric
