#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/pinned.h"
#include "tests/soft_efa/device/options.h"
#include "tests/soft_efa/device/queues.h"
#include "tests/soft_efa/device/table.h"

namespace weft::soft_efa {

// The objects that processes have made on one NIC.
class Nic : Pinned {
 public:
  Nic(const Options& options, Counters& counters, MistakeLog& mistakes)
      : options_(options), counters_(counters), mistakes_(mistakes) {}

  // Creates, modifies or destroys an object.
  Answer Execute(const Client& client, const Command& command);
  void DestroyAllOf(const Client& client);

  // `access` is a mask of IBV_ACCESS_* flags.
  bool Allows(uint32_t domain, const Part& part, uint32_t access) const;
  std::optional<uint16_t> HandleFor(uint32_t domain, NicName peer) const;
  std::optional<NicName> PeerOf(uint32_t domain, uint16_t handle) const;

  // Both fill in the CQE's queue type and QP number.
  void CompleteSend(const QueuePair& pair, const SendEntry& entry, Outcome outcome);
  void CompleteReceive(const QueuePair& pair, Completion completion);

  Table<QueuePair>& queue_pairs() { return queue_pairs_; }
  uint32_t region_count() const { return regions_.size(); }

 private:
  struct Domain {
    const Client* owner;
  };
  struct Region {
    const Client* owner;
    uint32_t domain;
    uint32_t key;
    uint32_t access;
    uint64_t address;
    uint64_t length;
  };
  // There is one per protection domain and peer, however often it is created. A forked child may
  // share its parent's domain, so several clients can own the same handle.
  struct Handle {
    std::multiset<const Client*> owners;
    uint32_t domain;
    NicName peer;
  };

  bool MayChange(const Client& client, const Command& command) const;
  Answer CreateDomain(const Client& client);
  Answer DestroyDomain(const Client& client, uint32_t number);
  Answer CreateRegion(const Client& client, const Command& command);
  void DestroyRegion(uint32_t number);
  Answer CreateHandle(const Client& client, const Command& command);
  void DestroyHandle(const Client& client, uint32_t number);
  Answer CreateCompletionQueue(const Client& client, const Command& command);
  Answer DestroyCompletionQueue(const Client& client, uint32_t number);
  Answer CreateQueuePair(const Client& client, const Command& command);
  void Flush(QueuePair& pair);

  const Options& options_;
  Counters& counters_;
  MistakeLog& mistakes_;
  Table<Domain> domains_;
  Table<Region> regions_;
  Table<Handle> handles_;
  Table<CompletionQueue> completion_queues_;
  Table<QueuePair> queue_pairs_;
  std::map<uint32_t, uint32_t> region_generations_;
  uint64_t registered_bytes_ = 0;
};

}  // namespace weft::soft_efa
