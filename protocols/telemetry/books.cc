#include "protocols/telemetry/books.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace weft::telemetry {
namespace {

// A live peer that is being waited for sends a packet sooner than this.
constexpr Duration kTellingSilence = std::chrono::seconds(2);
// Healthy traffic always has waiting requests, but younger than this.
constexpr Duration kTellingWait = std::chrono::milliseconds(100);
// Bounds memory use when no snapshot is taken, as when the output directory hangs.
constexpr size_t kMostDeparted = 1024;

}  // namespace

void Books::Enter(const Reading& reading) {
  Ledger& ledger = ledgers_[reading.device];
  ledger.counts += reading.counts;
  ledger.latency += reading.latency;
  for (const RailReading& rail : reading.rails) {
    RailReading& total = ledger.rails[rail.name];
    total.standby = rail.standby;
    total.counts += rail.counts;
    total.latency += rail.latency;
  }
  for (const PeerReading& peer : reading.peers) Enter(reading.device, peer);
}

void Books::Enter(const std::string& device, const PeerReading& peer) {
  Ledger& ledger = ledgers_[device];
  ledger.counts += peer.counts;
  Account& account = ledger.peers[peer.alias];
  if (account.name.process == 0) account.name = peer.name;
  account.counts += peer.counts;
  account.fresh += peer.counts;
  account.lost |= peer.lost;
  has_traffic_ |= peer.counts.sent.messages + peer.counts.received.messages != 0;
  if (peer.first) ++account.stations;
  if (!peer.last || --account.stations != 0 || account.named || ++departed_ <= kMostDeparted)
    return;
  ledger.others += account.fresh;
  ledger.peers.erase(peer.alias);
}

Statement Books::Close(std::span<const Reading> open) {
  States states;
  for (const Reading& reading : open) {
    const auto& accounts = ledgers_[reading.device].peers;
    for (const PeerReading& peer : reading.peers) {
      const auto account = accounts.find(peer.alias);
      if (account == accounts.end()) continue;
      PeerState& state = states[&account->second];
      state.backlogs += peer.state.backlogs;
      state.silence = std::max(state.silence, peer.state.silence);
      state.rails_out |= peer.state.rails_out;
    }
  }
  ForgetOutlivedLosses();
  ChooseNamed(states);
  departed_ = 0;

  Statement statement;
  for (auto& [name, ledger] : ledgers_) SettleAccounts(ledger, statement.devices[name]);
  for (const Reading& reading : open) AddWaits(reading, statement.devices[reading.device]);
  for (const Reading& reading : open.first(std::min(open.size(), kMostEndpoints))) {
    statement.devices[reading.device].endpoints[reading.endpoint] = reading.protocol;
  }
  return statement;
}

// Clears `lost` for peers that no worker has had for two snapshots, but only while other traffic
// continues: a failing process closes everything, and its last file must still show the lost peers.
void Books::ForgetOutlivedLosses() {
  const bool carried_on = std::exchange(has_traffic_, false);
  for (auto& [device, ledger] : ledgers_) {
    for (auto& [alias, account] : ledger.peers) {
      const bool gone = account.stations == 0;
      if (std::exchange(account.was_gone, gone) && gone && carried_on) account.lost = false;
    }
  }
}

void Books::ChooseNamed(const States& states) {
  using Weight = std::tuple<bool, Duration, bool, bool, uint64_t>;
  std::vector<std::pair<Weight, Account*>> all;
  for (auto& [device, ledger] : ledgers_) {
    for (auto& [alias, account] : ledger.peers) {
      const auto found = states.find(&account);
      const PeerState state = found != states.end() ? found->second : PeerState();
      const Duration oldest = state.backlogs.total().oldest;
      const bool present = account.stations != 0;
      const bool silent = state.silence >= kTellingSilence || (account.lost && present);
      all.emplace_back(Weight{silent, oldest >= kTellingWait ? oldest : Duration(),
                              state.rails_out != 0 || account.lost, present,
                              account.counts.sent.bytes + account.counts.received.bytes},
                       &account);
    }
  }
  std::ranges::stable_sort(all, std::greater(), [](const auto& each) { return each.first; });
  for (size_t i = 0; i < all.size(); ++i) all[i].second->named = i < kMostNamedPeers;
}

void Books::SettleAccounts(Ledger& ledger, Statement::Device& device) {
  for (auto& [alias, account] : ledger.peers) {
    const Counts fresh = std::exchange(account.fresh, {});
    if (account.named) {
      device.peers[alias] = {.name = account.name, .counts = account.counts, .lost = account.lost};
    } else {
      ledger.others += fresh;
    }
  }
  // A peer that a worker still has keeps its totals, in case it is named again.
  std::erase_if(ledger.peers,
                [](const auto& each) { return !each.second.named && each.second.stations == 0; });
  device.counts = ledger.counts;
  device.latency = ledger.latency;
  device.rails = ledger.rails;
  device.others.counts = ledger.others;
}

void Books::AddWaits(const Reading& reading, Statement::Device& device) {
  for (const RailReading& rail : reading.rails) {
    device.rails[rail.name].backlog += rail.backlog;
    device.rails[rail.name].peers_out += rail.peers_out;
  }
  for (const PeerReading& peer : reading.peers) {
    const auto named = device.peers.find(peer.alias);
    Statement::Peer& row = named != device.peers.end() ? named->second : device.others;
    device.backlogs += peer.state.backlogs;
    row.backlogs += peer.state.backlogs;
    row.silence = std::max(row.silence, peer.state.silence);
    for (size_t i = 0; i < reading.rails.size(); ++i) {
      if ((peer.state.rails_out >> i & 1) != 0) row.rails_out.insert(reading.rails[i].name);
    }
  }
}

}  // namespace weft::telemetry
