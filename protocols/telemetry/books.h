#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "protocols/telemetry/reading.h"

namespace weft::telemetry {

// A process's counters and gauges at one time. Its size does not grow with the number of peers.
struct Statement {
  struct Peer {
    PeerName name;
    Counts counts;
    Backlogs backlogs;
    Duration silence{};
    bool lost = false;
    std::set<std::string> rails_out;
  };
  struct Device {
    Counts counts;
    Histogram latency;
    Backlogs backlogs;
    std::map<std::string, RailReading> rails;
    // The protocol of each open worker.
    std::map<Alias, std::string_view> endpoints;
    std::map<Alias, Peer> peers;
    // The sum over the peers that are not listed by name.
    Peer others;
  };

  std::map<std::string, Device> devices;
};

// Sums the samples of a process's workers, and outlives those workers. Not thread-safe.
class Books {
 public:
  static constexpr size_t kMostNamedPeers = 64;
  static constexpr size_t kMostEndpoints = 1024;

  // Adds a sample's counters, and ignores its gauges.
  void Enter(const Reading& reading);
  void Enter(const std::string& device, const PeerReading& peer);

  // `open_workers` holds each open worker's latest sample, already added. It supplies the gauges.
  Statement Close(std::span<const Reading> open);

 private:
  struct Account {
    PeerName name;
    Counts counts;
    // The increase since the last snapshot. It is added to `others` unless the peer is named.
    Counts fresh;
    bool lost = false;
    bool named = false;
    // No worker had this peer at the last snapshot.
    bool was_gone = false;
    // The number of workers that have this peer.
    uint32_t stations = 0;
  };
  struct Ledger {
    Counts counts;
    Histogram latency;
    std::map<std::string, RailReading> rails;
    std::map<Alias, Account> peers;
    Counts others;
  };
  using States = std::map<const Account*, PeerState>;

  void ForgetOutlivedLosses();
  void ChooseNamed(const States& states);
  static void SettleAccounts(Ledger& ledger, Statement::Device& device);
  static void AddWaits(const Reading& reading, Statement::Device& device);

  std::map<std::string, Ledger> ledgers_;
  // The number of unnamed peers that their last worker has dropped since the last snapshot.
  size_t departed_ = 0;
  // A message was sent or received since the last snapshot.
  bool has_traffic_ = false;
};

}  // namespace weft::telemetry
