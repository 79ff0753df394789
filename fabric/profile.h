#pragma once

#include <rdma/fabric.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/settings.h"

namespace weft::fabric {

// The kinds of RDMA NIC.
enum class Hardware { kNone, kEfa, kCxi, kVerbs };

// What can be trusted by one who reads a buffer while a transfer is filling it.
enum class Wholeness {
  kNothing,
  // Each aligned 8 bytes appear together.
  kWords,
  // Each aligned 128 bytes also appear in order.
  kLines,
};

// What Weft must know about a provider and cannot learn from fi_info. The defaults are the cautious
// ones that an unknown provider gets.
struct Profile {
  // What the target of a write with immediate data learns.
  enum class Immediate {
    kUnsupported,
    kWithoutLength,
    kWithLength,
    // A WriteNotifier sends it after the write, and without the length.
    kInMessage,
  };

  // How the Closer has to close an endpoint.
  enum class Closing {
    kAtOnce,
    // A socket that is accepted but has yet to speak points to its listener, also once that is
    // freed.
    kAfterItsSockets,
    // Only with all of the process's endpoints; see Graveyard.
    kWithNeighbours,
    // It takes seconds, and only its end takes the buffers back.
    kOnThread,
    // It waits for the NIC to give up on each packet. The buffers are taken back beforehand, by
    // removing the peers and closing the regions, so that nothing has to wait for it.
    kInBackground,
  };

  // Keeps a fork from taking registered pages away from the NIC.
  struct ForkSafety {
    // Each is set to 1.
    std::array<std::string_view, 2> variables{};
    // Even on a kernel that copies such pages at the fork.
    bool always = false;
  };

  // A close that blocks holds its domain's locks, so each endpoint then has a domain of its own.
  bool close_blocks() const {
    return closing == Closing::kOnThread || closing == Closing::kInBackground;
  }

  // As from ProviderOf, such as "tcp;ofi_rxm".
  std::string_view provider;
  Hardware hardware = Hardware::kNone;
  // The lowest wins when several providers are present.
  int rank = 4;
  // Serves only when FI_PROVIDER names it.
  bool only_when_named = false;
  // It cannot be made safe in an earlier libfabric.
  uint32_t oldest_release = 0;
  // Its domains are the host's IP interfaces.
  bool over_ip = false;
  // Whether rdma is the default, provided that the NIC does not merely emulate writes.
  bool prefers_rdma = false;
  // What NCCL is told. 0 leaves it to NCCL.
  double latency_microseconds = 0;

  // Unmatched messages per peer that it takes without stalling the others.
  uint64_t unexpected_count = 64;
  // The largest send that it completes although no receive is posted.
  uint64_t unexpected_size = 4096;
  // The rdma protocol's control packets, which hold its small messages: large where a call
  // into the provider costs more than copying.
  size_t packet_size = 4096;
  // Fewer than it would accept, where posting all of those would leave unmatched messages no room.
  uint64_t most_posted_receives = UINT64_MAX;
  // For an endpoint that only writes, where each entry of a queue costs a registered packet.
  size_t data_queue_size = SIZE_MAX;
  Immediate immediate = Immediate::kUnsupported;
  // A message that overruns its receive breaks the connection (ofi_rxm) or the process (shm).
  bool truncation_is_harmful = false;
  // A write's completion shows that its bytes are in the target's memory, if that is asked for.
  // On verbs it shows only that they have reached the target's NIC.
  bool confirms_delivery = true;
  // A write that its key does not allow is dropped and reported as done, and a read is not checked.
  bool ignores_bad_keys = false;
  // Its NIC applies atomics. Other providers' are messages, as our own are, and cost them orders.
  bool native_atomics = false;
  // Once it serves GPU memory, it registers the source of each inject, and asks CUDA about it.
  bool injects_badly_beside_gpus = false;

  // What it takes for an endpoint to promise that it calls no CUDA.
  std::string_view needs_to_shun_cuda = "libfabric 1.18 and peer-to-peer access to the GPU";
  // Its reads and writes go straight to the NIC, so they need no such promise.
  bool writes_without_cuda = false;
  // Its nodes are built for GPUDirect through the CPU's root complex.
  bool meets_gpus_in_the_cpu = false;
  // Why it must be given no dma-buf, if that is so.
  std::string_view fault_with_dma_bufs;
  // Beside libfabric's public ones.
  uint64_t registration_flags = 0;
  // Without an event queue, it aborts the process when a packet of its own fails.
  bool needs_event_queue = false;
  // It can abort on a late packet from a peer whose address has been removed.
  bool keeps_addresses = false;
  Closing closing = Closing::kAtOnce;
  // With its peers removed, a close crashes when the NIC gives up on a packet; with them, it goes
  // on with operations whose regions have closed. So an endpoint with any pending can never close.
  bool closes_only_when_idle = false;
  // Without a shared receive queue, ofi_rxm posts to a connection that it has freed whenever that
  // ends with a message unread: in a close, a removal of its address, or a peer's disconnect.
  bool needs_shared_receive_queue = false;

  // Without any option; a write that is emulated counts as a send.
  Wholeness of_writes = Wholeness::kNothing;
  Wholeness of_sends = Wholeness::kNothing;
  // Those two are established only for jobs with GPUDirect.
  bool whole_only_with_gpu_direct = false;
  // Its endpoints can be told to keep off shm, and asked for whole lines.
  bool has_efa_options = false;
  bool may_emulate_writes = false;

  // How many of libfabric's traffic classes it has, from FI_TC_BEST_EFFORT on.
  int traffic_classes = 0;
  // Every job may use FI_TC_LOW_LATENCY.
  bool low_latency_is_open = false;
  ForkSafety fork_safety;
};

// fi_info's name for the provider, except that efa-direct is told apart from efa.
std::string_view ProviderOf(const fi_info& entry);

Profile ProfileOf(std::string_view provider, uint32_t libfabric_version, const Settings& settings);
// That of the provider for such NICs, as far as it holds for every release.
const Profile& ProfileOf(Hardware hardware);

// "verbs" for "verbs;ofi_rxm", and "efa" for "efa-direct": the name that FI_PROVIDER knows.
std::string_view FamilyOf(std::string_view provider);

// Whether an FI_PROVIDER list asks for every layer of `provider`.
bool IsNamed(std::string_view provider, std::string_view fi_provider);
// Whether it leaves that family to choose from.
bool IsAllowed(std::string_view family, std::string_view fi_provider);

// libfabric's class for a number from 0 (best effort) to 4 (scavenger), or for its own value of
// that class. Nothing if the provider lacks it.
std::optional<uint32_t> TrafficClassFor(int number, const Profile& profile);

}  // namespace weft::fabric
