#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "telemetry/worker_sample.h"

namespace weft::telemetry {

// A process's counters and gauges at one time. Its size does not grow with the number of peers.
struct MetricsSnapshot {
  struct Peer {
    PeerName name;
    Counts counts;
    Backlogs backlogs;
    Duration silence{};
    bool lost = false;
    std::set<std::string> rails_down;
  };
  struct Device {
    Counts counts;
    Histogram latency;
    Backlogs backlogs;
    std::map<std::string, RailSample> rails;
    // The protocol of each open worker.
    std::map<HashedWorkerId, std::string_view> workers;
    std::map<HashedWorkerId, Peer> peers;
    // The sum over the peers that are not listed by name.
    Peer others;
  };

  std::map<std::string, Device> devices;
};

// Sums the samples of a process's workers, and outlives those workers. Not thread-safe.
class MetricsAggregator {
 public:
  static constexpr size_t kMaxNamedPeers = 64;
  static constexpr size_t kMaxWorkers = 1024;

  // Adds a sample's counters, and ignores its gauges.
  void Add(const WorkerSample& sample);
  void Add(const std::string& device, const PeerSample& peer);

  // `open_workers` holds each open worker's latest sample, already added. It supplies the gauges.
  MetricsSnapshot Snapshot(std::span<const WorkerSample> open_workers);

 private:
  struct PeerTotals {
    PeerName name;
    Counts counts;
    // The increase since the last snapshot. It is added to `others` unless the peer is named.
    Counts delta;
    bool lost = false;
    bool named = false;
    // No worker had this peer at the last snapshot.
    bool was_departed = false;
    // The number of workers that have this peer.
    uint32_t workers = 0;
  };
  struct DeviceTotals {
    Counts counts;
    Histogram latency;
    std::map<std::string, RailSample> rails;
    std::map<HashedWorkerId, PeerTotals> peers;
    Counts others;
  };
  using GaugesByPeer = std::map<const PeerTotals*, PeerGauges>;

  void ClearStaleLostFlags();
  void SelectNamedPeers(const GaugesByPeer& gauges_by_peer);
  static void ExportTotals(DeviceTotals& totals, MetricsSnapshot::Device& device);
  static void AddGauges(const WorkerSample& sample, MetricsSnapshot::Device& device);

  std::map<std::string, DeviceTotals> devices_;
  // The number of unnamed peers that their last worker has dropped since the last snapshot.
  size_t departed_ = 0;
  // A message was sent or received since the last snapshot.
  bool has_traffic_ = false;
};

}  // namespace weft::telemetry
