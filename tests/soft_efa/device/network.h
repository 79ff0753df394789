#pragma once

#include <map>
#include <random>
#include <set>
#include <vector>

#include "tests/soft_efa/device/nic.h"

namespace weft::soft_efa {

// Every NIC of every host, and the traffic between them. Single-threaded.
class Network : Pinned {
 public:
  explicit Network(const Options& options)
      : options_(options), mistakes_(options.allowed), random_(options.seed) {}

  Answer Execute(Client& client, const Command& command);
  void Disconnect(const Client& client);
  // Advances every operation as far as possible. Returns true if any made progress.
  bool Step();

  const Counters& counters() const { return counters_; }
  MistakeLog& mistakes() { return mistakes_; }

 private:
  // Reads and writes move this many bytes at a time.
  static constexpr uint32_t kChunk = 65536;

  struct Port {
    Port(const Options& options, Counters& counters, MistakeLog& mistakes)
        : nic(options, counters, mistakes) {}

    Nic nic;
    std::set<NicName> reached;
    Instant busy_until;
    uint64_t bytes_moved = 0;
  };
  // One end of an operation.
  struct End {
    const Client& client() const { return *pair.owner; }

    Port& port;
    QueuePair& pair;
  };
  enum class Progress { kWaiting, kMoved, kCompleted };

  Port& PortOf(NicName name);
  NicState Inspect(NicName name);

  Operation Start(End source, const SendEntry& entry);
  Progress Advance(End source, Operation& operation);
  // These return nullopt while the operation is unfinished and must be tried again.
  std::optional<Outcome> Arrive(End source, Operation& operation);
  std::optional<Outcome> Deliver(End source, Operation& operation, End target);
  std::optional<Outcome> Transfer(End source, Operation& operation, End target);
  std::optional<Outcome> RetryLater(End source, Operation& operation);
  // Returns false if the process that holds the source buffer is dying.
  bool MoveChunk(End source, Operation& operation, End target);

  void CompleteSend(End source, const Operation& operation, Outcome outcome);
  // Without `id` the completion is unsolicited.
  void CompleteReceive(End source, const SendEntry& entry, End target, std::optional<uint16_t> id,
                       Outcome outcome);

  bool IsSilent(NicName name) const;
  Duration Delay();

  const Options options_;
  Counters counters_{};
  MistakeLog mistakes_;
  std::mt19937 random_;
  std::map<NicName, Port> ports_;
  std::set<NicName> silent_;
  std::vector<std::byte> bounce_{kChunk};
  Instant now_;
};

}  // namespace weft::soft_efa
