#pragma once

#include <atomic>
#include <initializer_list>
#include <mutex>

#include "core/pinned.h"
#include "tests/cuda/control.h"
#include "tests/sim/control.h"
#include "tests/sim/dice.h"
#include "tests/sim/provider/hazards.h"
#include "tests/sim/provider/heap.h"
#include "tests/sim/provider/network.h"
#include "tests/sim/provider/personality.h"

namespace weft::sim {

struct Endpoint;

// An efa address without its queue key. A later endpoint of the process may have the same.
struct QueuePair {
  bool operator==(const QueuePair&) const = default;

  int nic;
  int process;
  size_t number;
};

// All that the process's simulated NICs share. One lock guards it, and every object besides.
struct World : Pinned {
  World(const Personality& chosen, int nics, uint64_t first_seed)
      : personality(chosen), nic_count(nics), seed(first_seed), dice(first_seed), network(nics) {}

  const Personality& personality;
  const int nic_count;
  // Null until fi_getinfo finds the stand-in CUDA driver loaded.
  std::atomic<cuda::Control*> gpus = nullptr;
  // By NIC. Most polls take no lock.
  std::vector<std::atomic<uint64_t>> polls = decltype(polls)(static_cast<size_t>(nic_count));
  std::mutex mutex;

  uint64_t seed;
  Dice dice;
  Faults faults;
  Hazards hazards = InitialHazards(personality);
  Limits limits;
  // 0 unless the test has chosen one.
  uint32_t release = 0;
  uint64_t trace = 0;
  std::vector<std::string> violations;
  std::function<void(const LandedWrite&)> write_observer;
  std::function<void(const Hit&)> hit_observer;

  size_t open_objects = 0;
  // Numbers endpoints, domains and regions.
  uint32_t last_serial = 0;
  // The enabled ones.
  Map<EndpointId, Endpoint*> endpoints;
  // Closed endpoints too, but none of process 0.
  Map<EndpointId, int> process_of;
  // Closed endpoints too, where that matters.
  Map<EndpointId, QueuePair> queue_pair_of;
  // In bytes, by process.
  Map<int, size_t> pinned;
  // The operation contexts that the provider owns, by address.
  Map<uintptr_t, EndpointId> contexts;
  Network network;
};

// Made from the environment on first use, and never destroyed: threads may still run at exit.
World& TheWorld();

inline const Personality& Rules() { return TheWorld().personality; }

inline cuda::Control* Gpus() { return TheWorld().gpus; }
inline uint64_t Caps() { return Rules().caps | (Gpus() != nullptr ? FI_HMEM : 0); }

inline Endpoint* FindEndpoint(EndpointId id) {
  Endpoint** found = Find(TheWorld().endpoints, id);
  return found != nullptr ? *found : nullptr;
}

// Records a violation, and returns the error as libfabric does: negated.
[[gnu::format(printf, 2, 3)]] int Reject(int error, const char* format, ...);

[[noreturn]] void RefuseVariable(const char* name, const char* expected);

// For a call that blocks. The caller holds the world's lock, which others may take meanwhile.
void SleepUnlocked(std::chrono::nanoseconds duration);

// That of the domains which this thread opens: the one it last polled for, or was said to be.
int& ProcessOfThisThread();

void NoteHit(const Transfer& transfer, Hit::Cause cause);

enum class Event { kRefusal, kPost, kReceive, kStep, kCompletion };
void Trace(Event event, std::initializer_list<uint64_t> details);

}  // namespace weft::sim
