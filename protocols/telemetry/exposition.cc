#include "protocols/telemetry/exposition.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "core/version.h"

namespace weft::telemetry {
namespace {

// Prints the exact value. StrCat would round a double to six digits.
std::string Seconds(Duration time) {
  constexpr int64_t kPerSecond = 1'000'000'000;
  const int64_t count = std::max<int64_t>(std::chrono::nanoseconds(time).count(), 0);
  std::string text =
      absl::StrCat(count / kPerSecond, ".", absl::Dec(count % kPerSecond, absl::kZeroPad9));
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

// The text of each metric, keyed by name, since the format requires its series to be adjacent.
using Families = std::map<std::string, std::string>;

// Appends series that share a name prefix and a set of labels.
class Scope {
 public:
  Scope(Families& families, std::string prefix, std::string labels)
      : families_(families), prefix_(std::move(prefix)), labels_(std::move(labels)) {}

  Scope Of(std::string_view subject) const {
    return {families_, absl::StrCat("weft_", subject, "_"), labels_};
  }
  Scope With(std::string_view label, std::string_view value) const {
    return {families_, prefix_, absl::StrCat(labels_, ",", label, "=", Quoted(value))};
  }

  void Gauge(std::string_view name, std::string_view help, const absl::AlphaNum& value) const {
    Add({name, "gauge", help}, "", value);
  }
  void Counter(std::string_view name, std::string_view help, uint64_t value) const {
    Add({name, "counter", help}, "", value);
  }

  void Add(const Volume& volume) const {
    Counter("messages_total", "Messages, or a rail's packets and pieces.", volume.messages);
    Counter("bytes_total", "Bytes in those messages.", volume.bytes);
  }
  void AddTraffic(const Counts& counts) const {
    With("direction", "sent").Add(counts.sent);
    With("direction", "received").Add(counts.received);
  }
  void AddTroubles(const Counts& counts) const {
    Counter("retries_total", "Packets and pieces that had to be sent again.", counts.retries);
    Counter("failovers_total", "Times that a rail went out for a peer.", counts.failovers);
    Counter("errors_total", "Failures and lost peers, or a rail's failed operations.",
            counts.errors);
  }
  void Add(Awaits awaits, const Backlog& backlog) const {
    const Scope kind = With("awaits", NameOf(awaits));
    kind.Gauge("waiting_requests", "Requests that are not done.", backlog.requests);
    kind.Gauge("oldest_wait_seconds", "The longest of their waits.", Seconds(backlog.oldest));
  }
  void Add(const Histogram& histogram) const {
    const Metric metric{kLatency, "histogram", kLatencyHelp};
    uint64_t count = 0;
    for (size_t i = 0; i < Histogram::kBuckets; ++i) {
      count += histogram.buckets[i];
      With("le", i + 1 == Histogram::kBuckets ? "+Inf" : Seconds(Histogram::BoundOf(i)))
          .Add(metric, "_bucket", count);
    }
    Add(metric, "_sum", Seconds(histogram.sum));
    Add(metric, "_count", count);
  }
  void AddLatency(const Counts& counts) const {
    const Metric metric{kLatency, "summary", kLatencyHelp};
    Add(metric, "_sum", Seconds(counts.time));
    Add(metric, "_count", counts.timed);
  }

 private:
  struct Metric {
    std::string_view name;
    std::string_view type;
    std::string_view help;
  };
  static constexpr std::string_view kLatency = "latency_seconds";
  static constexpr std::string_view kLatencyHelp =
      "From post to done, for a sample of messages or for a rail's pieces.";

  void Add(const Metric& metric, std::string_view suffix, const absl::AlphaNum& value) const {
    const std::string name = absl::StrCat(prefix_, metric.name);
    std::string& text = families_[name];
    if (text.empty()) {
      text = absl::StrCat("# HELP ", name, " ", metric.help, "\n# TYPE ", name, " ", metric.type,
                          "\n");
    }
    absl::StrAppend(&text, name, suffix, "{", labels_, "} ", value, "\n");
  }

  Families& families_;
  const std::string prefix_;
  const std::string labels_;
};

void DescribeProcess(const Scope& all, const Identity& identity, const Occasion& occasion) {
  all.With("host", identity.host)
      .With("pid", absl::StrCat(identity.pid))
      .With("rank", identity.rank)
      .With("job", identity.job)
      .With("version", kVersion)
      .Gauge("process_info", "Which process this is.", 1);
  all.Gauge("process_start_timestamp_seconds", "When Weft started in it.",
            Seconds(identity.started.time_since_epoch()));
  all.Gauge("written_timestamp_seconds", "When this file was written.",
            Seconds(occasion.now.time_since_epoch()));
  all.Gauge("write_interval_seconds", "How often it is written.", Seconds(occasion.interval));
  all.Gauge("process_ended", "1 after the last finalize or the exit.", occasion.ended ? 1 : 0);
}

void DescribeRail(const Scope& scope, const RailReading& rail) {
  scope.With("direction", "sent").Add(rail.counts.sent);
  scope.AddTroubles(rail.counts);
  scope.Add(Awaits::kDelivery, rail.backlog);
  scope.Add(rail.latency);
  scope.Gauge("peers_out", "For how many peers the rail is out.", rail.peers_out);
  scope.Gauge("standby", "1 for a standby.", rail.standby ? 1 : 0);
}

void DescribePeers(const Scope& scope, const Statement::Peer& peer) {
  scope.AddTraffic(peer.counts);
  scope.AddTroubles(peer.counts);
  scope.AddLatency(peer.counts);
  for (const Awaits awaits : kAllAwaits) {
    if (peer.backlogs[awaits].requests != 0) scope.Add(awaits, peer.backlogs[awaits]);
  }
  scope.Gauge("silent_seconds", "How long the peer has not been heard from, while it is watched.",
              Seconds(peer.silence));
  for (const std::string& rail : peer.rails_out) {
    scope.With("rail", rail).Gauge("rail_out", "1 while the rail is out for the peer.", 1);
  }
}

void DescribeDevice(const Scope& all, const Statement::Device& device) {
  const Scope own = all.Of("device");
  own.AddTraffic(device.counts);
  own.AddTroubles(device.counts);
  own.Add(device.latency);
  for (const Awaits awaits : kAllAwaits) own.Add(awaits, device.backlogs[awaits]);
  for (const auto& [alias, protocol] : device.endpoints) {
    all.With("protocol", protocol)
        .With("endpoint", Format(alias))
        .Gauge("endpoint_info", "An open endpoint, by the name that its peers have for it.", 1);
  }
  for (const auto& [name, rail] : device.rails)
    DescribeRail(all.Of("rail").With("rail", name), rail);
  for (const auto& [alias, peer] : device.peers) {
    const Scope scope = all.Of("peer").With("peer", Format(alias));
    DescribePeers(scope, peer);
    scope.With("peer_host", peer.name.host)
        .With("peer_pid", peer.name.process != 0 ? absl::StrCat(peer.name.process) : "")
        .Gauge("info", "Which process the peer is.", 1);
    scope.Gauge("lost", "1 once the peer has been given up.", peer.lost ? 1 : 0);
  }
  const Statement::Peer& others = device.others;
  if (others.counts != Counts() || others.backlogs.total().requests != 0) {
    DescribePeers(all.Of("peer").With("peer", "other"), others);
  }
}

}  // namespace

std::string AsMetrics(const Identity& identity, const Occasion& occasion,
                      const Statement& statement) {
  Families families;
  const Scope all(families, "weft_", absl::StrCat("process=", Quoted(identity.name)));
  DescribeProcess(all, identity, occasion);
  for (const auto& [name, device] : statement.devices) {
    DescribeDevice(all.With("device", name), device);
  }
  std::string page;
  for (const auto& [name, text] : families) page += text;
  return page;
}

}  // namespace weft::telemetry
