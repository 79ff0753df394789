#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

// How a test steers the simulated provider. docs/simulator.md has the rules that it follows.

namespace weft::sim {

// Each rate is the chance, from 0 to 1, for one operation. The defaults shake, but lose nothing.
struct Faults {
  // Held for some reads of any completion queue, so that others overtake it where they may.
  double delay = 0.25;
  uint32_t longest_delay_polls = 8;
  // Held by the monotonic clock, which replays exactly only in virtual time.
  double stall = 0;
  std::chrono::nanoseconds longest_stall = std::chrono::milliseconds(1);
  // The post is refused with -FI_EAGAIN.
  double busy = 0.02;
  // A send, write or read ends in FI_EIO. Half of those have taken effect all the same.
  double failure = 0;
  // A write lands after its source has given it up, as bytes in a socket do: one that fails, or one
  // on a silent path whose endpoint closes. It waits for its path to open, or else by the clock.
  double linger = 0.5;
  std::chrono::nanoseconds longest_linger = std::chrono::milliseconds(20);
};

inline constexpr Faults kNoFaults = {.delay = 0, .busy = 0, .linger = 0};

enum class PathState {
  kOpen,
  // Holds transfers and their acknowledgements until the state changes.
  kSilent,
  // Fails them.
  kBroken,
  // Fails writes, and carries the rest.
  kBrokenForWrites,
  // Fails what is larger than 2 KiB.
  kBrokenForLarge,
};

// What a NIC refuses from now on.
struct Refusals {
  bool endpoints = false;
  bool registrations = false;
  bool addresses = false;
  // Each such post, and each read of a completion queue, gives -FI_EIO.
  bool tagged_sends = false;
  bool receives = false;
  bool polls = false;
  // The two ways to register GPU memory, and to serve it without calling CUDA.
  bool gpu_pointers = false;
  bool dma_bufs = false;
  bool doing_without_cuda = false;
  // Every read ends in FI_EACCES.
  bool reads = false;
  // What each post of a read gives, if not 0.
  int read_posts = 0;
  // EFA's promise to deliver each 128 bytes in order.
  bool order = true;
  // As in many containers. cxi then opens no domain if FI_MR_CACHE_MONITOR names it.
  bool userfaultfd = false;
};

// Ways in which real providers harm their caller. docs/simulator.md says what each does, on which
// provider and release, and whether it is usually on.
enum class Hazard {
  kBlockingClose,
  kUnsafeClose,
  kUnsafeDisconnect,
  kCachedKeys,
  kShortDmaBufs,
  kDeadQueuePairs,
  kBlockingConnects,
  kStallAfterLoss,
};

struct Limits {
  // After which a transfer on a silent path fails.
  std::optional<std::chrono::nanoseconds> nic_timeout;
  // `ulimit -l` of each process on verbs, for registered host memory and ofi_rxm's pools.
  size_t pinned_bytes = SIZE_MAX;
  // The receives and unmatched messages that one cxi endpoint can match in hardware.
  size_t match_entries = SIZE_MAX;
};

// Flips a byte of the next send or write that is posted on the NIC and reaches that far.
struct Corruption {
  enum class Of { kSend, kWrite };

  int nic;
  Of kind;
  size_t offset;
};

// What one NIC has accepted since the last Reset.
struct Counters {
  // Tagged or not, injected or not.
  uint64_t sends = 0;
  // The sends and writes that were copied within their post.
  uint64_t injects = 0;
  uint64_t writes = 0;
  uint64_t reads = 0;
  uint64_t atomics = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_written = 0;
  // Messages that reached this NIC before their receive was posted.
  uint64_t unexpected = 0;
  uint64_t addresses_removed = 0;
  uint64_t endpoints_opened = 0;
  // Those of them that had a traffic class, by its number from FI_TC_BEST_EFFORT on.
  std::array<uint64_t, 5> endpoints_of_class{};
};

struct LandedWrite {
  int nic;
  int target_nic;
  const std::byte* target;
  size_t length;
  bool has_immediate;
  // Both of its endpoints have been promised 128-byte order.
  bool in_order;
};

// A transfer that an injected fault has failed, or that a silent path holds.
struct Hit {
  enum class Cause { kChance, kSilentPath, kBrokenPath };
  enum class Kind { kSend, kTaggedSend, kWrite, kRead, kAtomic };

  Cause cause;
  Kind kind;
  // As given to SetProcess.
  int process;
  int target_process;
  int nic;
  int target_nic;
};

// Thread-safe. NICs are numbered from 0, in the order of fi_getinfo, and all ranks share them.
class Control {
 public:
  // Starts a run: opens every path, and forgets rates, corruptions, counters, observers, the trace,
  // and the choice of hazards, limits, release and process. The run replays exactly if no object is
  // open.
  virtual void Reset(uint64_t seed, const Faults& faults) = 0;
  // For operations posted from now on.
  virtual void SetFaults(const Faults& faults) = 0;
  // What is posted on the NIC from now on leaves it in turn, at this rate. 0 lifts the limit.
  // A transfer of up to 2 KiB waits only for those of its own endpoint.
  virtual void SetRate(int nic, uint64_t bytes_per_second) = 0;
  // In both directions. The two NICs may be the same.
  virtual void SetPath(int one_nic, int other_nic, PathState state) = 0;
  virtual void SetRefusals(int nic, const Refusals& refusals) = 0;
  virtual void SetHazard(Hazard hazard, bool on) = 0;
  virtual void SetLimits(const Limits& limits) = 0;
  // The provider behaves as in that release, and not as in the libfabric that has loaded it. Weft
  // still sees the latter's version, so a test of Weft chooses by WEFT_LIBFABRIC instead.
  virtual void SetRelease(uint32_t major, uint32_t minor) = 0;
  // Domains that are opened from now on belong to this process. At first that is 0.
  virtual void SetProcess(int process) = 0;
  virtual void Corrupt(const Corruption& corruption) = 0;
  // As if their process had died, the domains that have an endpoint on the NIC are cut off for
  // good: to their peers they have closed, and their peers have to them.
  virtual void Kill(int nic) = 0;
  // As when a packet of efa's own fails: each endpoint on the NIC reports that to its event queue,
  // and it is a violation to have none.
  virtual void FailOwnPacket(int nic) = 0;
  // Before 2.2, efa cannot safely close an endpoint with operations pending. This ends each such
  // endpoint that has no peer and no region left, with its domain, as the process's exit would.
  virtual void CloseAbandonedEndpoints() = 0;
  // An observer runs under the simulator's lock, so it must call neither libfabric nor Control.
  virtual void ObserveWrites(std::function<void(const LandedWrite&)> observer) = 0;
  virtual void ObserveHits(std::function<void(const Hit&)> observer) = 0;

  virtual Counters CountersOf(int nic) = 0;
  // Reads of its completion queues, since the process began.
  virtual uint64_t PollsOf(int nic) = 0;
  // Fabrics, domains, queues, address vectors, endpoints and registrations.
  virtual size_t OpenObjects() = 0;
  // The simulator's own share of the heap in use.
  virtual size_t HeapBytes() = 0;
  // Covers every post, arrival and completion since Reset, but no address or payload.
  virtual uint64_t TraceHash() = 0;
  // A violation that is still untaken at exit fails the process.
  virtual std::vector<std::string> TakeViolations() = 0;

 protected:
  ~Control() = default;
};

// The provider that libfabric loads in this process, whether or not it has done so yet.
Control& Simulator();

}  // namespace weft::sim
