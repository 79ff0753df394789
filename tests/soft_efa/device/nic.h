#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/non_movable.h"
#include "tests/soft_efa/device/options.h"
#include "tests/soft_efa/device/queues.h"
#include "tests/soft_efa/device/table.h"

namespace weft::soft_efa {

// The objects that processes have made on one NIC.
class Nic : NonMovable {
 public:
  Nic(const Options& options, Counters& counters, MistakeLog& mistakes)
      : options_(options), counters_(counters), mistakes_(mistakes) {}

  // Creates, modifies or destroys an object.
  Reply Execute(const Client& client, const Command& command);
  void DestroyAllOf(const Client& client);

  // `access` is a mask of IBV_ACCESS_* flags.
  bool AllowsAccess(uint32_t domain, const Sge& sge, uint32_t access) const;
  std::optional<uint16_t> FindAh(uint32_t domain, NicName peer) const;
  std::optional<NicName> PeerOf(uint32_t domain, uint16_t handle) const;

  // Both fill in the CQE's queue type and QP number.
  void CompleteSend(const QueuePair& qp, const SendWqe& wqe, CompletionStatus status);
  void CompleteReceive(const QueuePair& qp, Cqe cqe);

  Table<QueuePair>& queue_pairs() { return queue_pairs_; }
  uint32_t region_count() const { return regions_.size(); }

 private:
  struct ProtectionDomain {
    const Client* owner;
  };
  struct MemoryRegion {
    const Client* owner;
    uint32_t domain;
    uint32_t key;
    uint32_t access;
    uint64_t address;
    uint64_t length;
  };
  // There is one per protection domain and peer, however often it is created. A forked child may
  // share its parent's domain, so several clients can own the same handle.
  struct AddressHandle {
    std::multiset<const Client*> owners;
    uint32_t domain;
    NicName peer;
  };

  bool MayChange(const Client& client, const Command& command) const;
  Reply AllocPd(const Client& client);
  Reply DeallocPd(const Client& client, uint32_t number);
  Reply RegMr(const Client& client, const Command& command);
  void DeregMr(uint32_t number);
  Reply CreateAh(const Client& client, const Command& command);
  void DestroyAh(const Client& client, uint32_t number);
  Reply CreateCompletionQueue(const Client& client, const Command& command);
  Reply DestroyCompletionQueue(const Client& client, uint32_t number);
  Reply CreateQueuePair(const Client& client, const Command& command);
  void FlushQueuePair(QueuePair& qp);

  const Options& options_;
  Counters& counters_;
  MistakeLog& mistakes_;
  Table<ProtectionDomain> domains_;
  Table<MemoryRegion> regions_;
  Table<AddressHandle> address_handles_;
  Table<CompletionQueue> completion_queues_;
  Table<QueuePair> queue_pairs_;
  std::map<uint32_t, uint32_t> region_generations_;
  uint64_t registered_bytes_ = 0;
};

}  // namespace weft::soft_efa
