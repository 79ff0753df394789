#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "protocols/telemetry/reading.h"

namespace weft::telemetry {

// A process's totals and waits at one time, in a size that does not grow with its peers.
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
    // Each with its protocol.
    std::map<Alias, std::string_view> endpoints;
    std::map<Alias, Peer> peers;
    Peer others;
  };

  std::map<std::string, Device> devices;
};

// Adds up the readings of a process's stations, which it outlasts. Not thread-safe.
class Books {
 public:
  static constexpr size_t kMostNamedPeers = 64;
  static constexpr size_t kMostEndpoints = 1024;

  // These take only the counts.
  void Enter(const Reading& reading);
  void Enter(const std::string& device, const PeerReading& peer);

  // `open` are the latest readings of the open stations, and have been entered.
  Statement Close(std::span<const Reading> open);

 private:
  struct Account {
    PeerName name;
    Counts counts;
    // Its growth since the last statement, which goes to the others' sum unless it is named.
    Counts fresh;
    bool lost = false;
    bool named = false;
    // At the last statement.
    bool was_gone = false;
    // How many stations know it.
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
  // Peers that are gone, and have yet to be in a statement.
  size_t departed_ = 0;
  // Since the last statement.
  bool has_traffic_ = false;
};

}  // namespace weft::telemetry
