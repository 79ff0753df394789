#include "protocols/control/path_selector.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "protocols/control/control_plane.h"
#include "protocols/control/pairing.h"

namespace weft::control {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using State = PathHealth::State;

// A path is marked down after missing this many rounds while a better one answered. That is long
// enough for tcp to recover from two losses in a row.
constexpr uint8_t kMaxMissedRounds = 4;
// Probing widens while the active paths are silent: to paths in hold-down, then to all pairs.
constexpr uint32_t kSilentRoundsToProbeHeldDown = 2;
constexpr uint32_t kSilentRoundsToProbeAll = 3;
// Between probes of a path that is not up.
constexpr Duration kProbeInterval = milliseconds(900);
// For this long after a connect, a local rail tries other remote rails if its preferred is silent.
constexpr Duration kDiscoveryTimeout = seconds(5);
// A path whose probes go unanswered for this long gets a new tcp connection. That leaves the kernel
// time to retry a connect.
constexpr Duration kReconnectTimeout = milliseconds(2500);
constexpr Duration kMinReconnectInterval = seconds(1);
// A path that fails again this soon after coming back is held down twice as long as the last time.
constexpr Duration kFlapWindow = seconds(60);
constexpr Duration kMinHoldDown = seconds(1);
constexpr Duration kMaxHoldDown = seconds(64);
// Enough rounds to find a better path if there is one. A failing path that is still not replaced
// then has its failures cleared, and is tried again.
constexpr uint8_t kMaxRoundsFailing = 10;

bool IsWorking(const Path& path) {
  return !path.write_stats.failing() && (path.health.answered || path.write_stats.delivered);
}

bool IsUnansweredOrFailing(const Path* path) {
  return path->health.unanswered_since || path->write_stats.failing();
}

size_t RemoteRailsInUse(const Peer& peer) {
  uint32_t rails = 0;
  for (const Path* path : peer.active_paths) rails |= 1U << path->rails.remote;
  return static_cast<size_t>(std::popcount(rails));
}

bool UsesRemoteRailOf(const Peer& peer, RailPair pair) {
  return std::ranges::any_of(
      peer.active_paths, [pair](const Path* path) { return path->rails.remote == pair.remote; });
}

bool SharesRailWithFailedWrites(const Peer& peer, RailPair pair) {
  return std::ranges::any_of(peer.paths, [pair](const auto& path) {
    return path->down() && path->health.writes_failed &&
           (path->rails.local == pair.local || path->rails.remote == pair.remote);
  });
}

}  // namespace

absl::Status PathSelector::Connect(Peer& peer, std::span<const std::string> addresses,
                                   ConnId listener) {
  if (peer.probe_state.connect_started_at || peer.failure) return absl::OkStatus();
  peer.probe_state.connect_started_at = Clock::now();
  peer.probe_state.listener = listener;
  if (!peer.hello_received()) {
    for (const std::string& address : addresses) peer.remote.push_back({.control = {address}});
  }
  ProbePreferred(peer);
  if (!peer.paths.empty()) return absl::OkStatus();
  for (const RailPair pair : RankedPairs(peer)) Probe(peer, pair, Clock::now());
  return peer.paths.empty() ? peer.last_error : absl::OkStatus();
}

void PathSelector::OnHello(Peer& peer, Path& path, uint16_t reconnects) {
  // The peer has reconnected for lack of answers, so our connection to it is probably stuck too.
  if (reconnects != path.health.peer_reconnects && Reconnect(peer, path, Clock::now())) {
    path.health.peer_reconnects = reconnects;
  }
}

void PathSelector::OnHelloAck(Peer& peer, Path& path, uint32_t round) {
  PathHealth& health = path.health;
  if (Precedes(round, health.first_valid_round)) return;
  // The path has had an outage, from which its data connection may not have recovered.
  if (health.unanswered_since && Clock::now() - *health.unanswered_since > seconds(1)) {
    path.write_stats.suspect = true;
  }
  // An earlier probe was lost, so the records sent at that time were too. Retransmit now, as a
  // flapping path may be down again by the next round.
  if (&path == peer.control_path &&
      health.unanswered_since.value_or(health.probed_at) != health.probed_at) {
    peer.channel.MarkAllLost();
  }
  health.unanswered_since.reset();
  health.answered = true;
  const bool first = peer.active_paths.empty();
  MarkUp(peer, path);
  // The hello-ack lists all of the peer's rails, for which its handle may not have had room.
  if (first && peer.probe_state.connect_started_at) ProbePreferred(peer);
}

void PathSelector::AdoptPath(Peer& peer, Path& path) {
  path.health.answered = true;
  const bool first = peer.active_paths.empty();
  MarkUp(peer, path);
  if (first && peer.probe_state.connect_started_at) ProbePreferred(peer);
}

void PathSelector::OnPathDown(Peer& peer, const PathDown& report) {
  Path* down = peer.FindPath({report.down.remote, report.down.local});
  Path* working = peer.FindPath({report.working.remote, report.working.local});
  if (down == nullptr || down->down() || working == nullptr || working == down || !working->data)
    return;
  // A report that arrives over the reported path is stale: the peer has since gone back to it.
  if (down->rails == peer.channel.delivering_rails()) return;
  MarkDown(*down, peer, Clock::now());
  down->health.writes_failed = report.writes_fail != 0;
  AdoptPath(peer, *working);
  SelectActivePaths(peer);
  ReportDown(peer, *down, "the peer has reported it");
}

void PathSelector::OnPeerLost(Peer& peer) {
  for (const auto& path : peer.paths) {
    if (path->down()) --paths_down_[path->rails.local];
    path->health.state = State::kUnknown;
    path->aux_route = {};
    path->tcp_probe.reset();
  }
}

bool PathSelector::RunRound(Peer& peer, bool needs_probe, Instant now) {
  ProbeState& probe_state = peer.probe_state;
  ++probe_state.round;
  EvaluateProbes(peer, now);
  const bool discovering =
      probe_state.connect_started_at && !probe_state.discovery_done && !HasBestPaths(peer);
  const bool probe_all_up =
      needs_probe || std::ranges::any_of(peer.active_paths, IsUnansweredOrFailing);
  if (probe_all_up || !HasBestPaths(peer)) SendProbes(peer, probe_all_up, now);
  if (!discovering) {
    probe_state.discovery_done = probe_state.connect_started_at.has_value();
  } else if (!peer.active_paths.empty() &&
             now - *probe_state.connect_started_at > kDiscoveryTimeout) {
    ReportMissingRails(peer, now);
  }
  return probe_all_up || discovering;
}

int PathSelector::CountStandbys(const Peer& peer, RailPair pair) const {
  return (pair.local >= PrimaryRails() ? 1 : 0) +
         (peer.has_standby && pair.remote + 1U == peer.rails ? 1 : 0);
}

size_t PathSelector::WantedPairCount(const Peer& peer) const {
  return std::min(PrimaryRails(), peer.remote.size() - (peer.has_standby ? 1 : 0));
}

std::vector<RailPair> PathSelector::RankedPairs(const Peer& peer) const {
  std::vector<RailPair> ranked = RankPairs(hub_.rails.size(), peer.remote.size(), [&](auto pair) {
    const std::string& address = peer.remote[pair.remote].control.bytes;
    return hub_.rails[pair.local]->nic().subnet.Contains(std::as_bytes(std::span(address)));
  });
  std::ranges::stable_sort(ranked, {}, [&](RailPair pair) {
    return std::pair(SharesRailWithFailedWrites(peer, pair), CountStandbys(peer, pair));
  });
  return ranked;
}

std::vector<RailPair> PathSelector::BestPairs(const Peer& peer,
                                              std::vector<RailPair> ranked) const {
  if (ranked.empty()) return ranked;
  // A standby is used only if it ranks first, and then alone.
  if (CountStandbys(peer, ranked.front()) != 0) return {ranked.front()};
  std::erase_if(ranked, [&](RailPair pair) { return CountStandbys(peer, pair) != 0; });
  return ChoosePairs(ranked, WantedPairCount(peer));
}

bool PathSelector::HasBestPaths(const Peer& peer) const {
  const std::vector<Path*>& active = peer.active_paths;
  if (std::ranges::any_of(peer.paths, &Path::down)) return false;
  if (!active.empty() && CountStandbys(peer, active.front()->rails) != 0) return false;
  if (!peer.probe_state.connect_started_at) return true;
  if (RemoteRailsInUse(peer) != WantedPairCount(peer)) return false;
  if (peer.probe_state.discovery_done) return true;
  // Keep looking until the preferred remote rails are in use. A peer with more rails than we have
  // may have answered on others first, and NIC atomics need its first rail.
  return std::ranges::all_of(BestPairs(peer, RankedPairs(peer)),
                             [&peer](RailPair pair) { return UsesRemoteRailOf(peer, pair); });
}

void PathSelector::SelectActivePaths(Peer& peer) {
  std::vector<RailPair> up = RankedPairs(peer);
  std::erase_if(up, [&peer](RailPair pair) {
    const Path* path = peer.FindPath(pair);
    return path == nullptr || !path->up();
  });
  peer.active_paths.clear();
  for (const RailPair pair : BestPairs(peer, std::move(up)))
    peer.active_paths.push_back(peer.FindPath(pair));
  Check(!peer.active_paths.empty(), "a path is marked down only while another is up");
  // Records stay on their path while it is active. When they move, the unacked ones are resent.
  if (peer.control_path != nullptr && peer.IsActive(*peer.control_path)) return;
  peer.control_path = peer.active_paths.front();
  peer.channel.MarkAllLost();
  hub_.control_plane.ScheduleSend(peer);
}

void PathSelector::EvaluateProbes(Peer& peer, Instant now) {
  const auto answers = [](const auto& path) { return path->up() && path->health.answered; };
  const auto healthy = [&](const auto& path) {
    return answers(path) && !path->write_stats.failing();
  };
  const bool another_healthy = std::ranges::any_of(peer.paths, healthy);
  // An inactive path with failing writes does not count, as it is demoted to kUnknown below.
  const bool another_answers = another_healthy || std::ranges::any_of(peer.active_paths, answers);
  const bool answered = std::ranges::any_of(peer.active_paths, healthy);
  const bool silent =
      peer.active_paths.empty()
          ? !peer.paths.empty()
          : std::ranges::all_of(peer.active_paths, IsUnansweredOrFailing) && !answered;
  peer.probe_state.silent_rounds = silent ? peer.probe_state.silent_rounds + 1 : 0;

  std::vector<const Path*> newly_down;
  for (const auto& path : peer.paths) {
    PathHealth& health = path->health;
    PathWriteStats& write_stats = path->write_stats;
    if (IsWorking(*path)) {
      health.missed_rounds = 0;
    } else if (!peer.IsActive(*path)) {
      if (path->up() && write_stats.stripes == 0) health.state = State::kUnknown;
    }
    // A path is marked down only in favor of a better one. For a silent path, even one whose writes
    // fail is better: those writes may be waiting for a record that is stuck on the silent path.
    const bool has_better = health.answered ? another_healthy : another_answers;
    if (path->up() && !IsWorking(*path) && IsUnansweredOrFailing(path.get()) && has_better &&
        ++health.missed_rounds >= kMaxMissedRounds) {
      newly_down.push_back(path.get());
      MarkDown(*path, peer, now);
    }
    health.answered = false;
    write_stats.rounds_failing = write_stats.failing() ? write_stats.rounds_failing + 1 : 0;
    if (write_stats.rounds_failing > kMaxRoundsFailing)
      write_stats.failures = health.missed_rounds = 0;
  }
  if (!newly_down.empty()) SelectActivePaths(peer);
  for (const Path* path : newly_down) {
    const bool writes_failed = path->health.writes_failed;
    const PathDown report{path->rails, peer.control_path->rails, writes_failed};
    hub_.control_plane.Send(peer, {.type = RecordType::kPathDown, .body = BytesOf(report)});
    ReportDown(peer, *path,
               writes_failed ? "it answers, but data does not get through" : "it does not answer");
  }
}

void PathSelector::SendProbes(Peer& peer, bool probe_all_up, Instant now) {
  const std::vector<RailPair> ranked = RankedPairs(peer);
  const std::vector<RailPair> preferred = BestPairs(peer, ranked);
  for (const RailPair pair : ranked) {
    const Path* path = peer.FindPath(pair);
    if (path != nullptr && path->up() ? probe_all_up : ShouldProbe(peer, pair, preferred, now)) {
      Probe(peer, pair, now);
    }
  }
}

bool PathSelector::ShouldProbe(const Peer& peer, RailPair pair, std::span<const RailPair> preferred,
                               Instant now) const {
  const ProbeState& probe_state = peer.probe_state;
  const Path* path = peer.FindPath(pair);
  const bool is_preferred = std::ranges::count(preferred, pair) != 0;
  // Probe every round instead of every kProbeInterval: in the first rounds of a silence, and on the
  // preferred pairs of a peer that has never answered.
  const bool urgent =
      probe_state.silent_rounds != 0 && (probe_state.silent_rounds <= kSilentRoundsToProbeAll + 1 ||
                                         (is_preferred && peer.active_paths.empty()));
  if (path != nullptr && !urgent && now - path->health.probed_at < kProbeInterval) return false;
  if (path != nullptr && path->down()) {
    return now - path->health.changed_at >= path->health.hold_down ||
           probe_state.silent_rounds >= kSilentRoundsToProbeHeldDown;
  }
  // Unless the paths are silent, only the connecting side adds rails. Both sides leave a standby.
  if (is_preferred) {
    const bool on_standby =
        !peer.active_paths.empty() && CountStandbys(peer, peer.control_path->rails) != 0;
    return probe_state.connect_started_at || on_standby || probe_state.silent_rounds != 0;
  }
  if (CountStandbys(peer, pair) != 0) return probe_state.silent_rounds != 0;
  if (probe_state.silent_rounds >= kSilentRoundsToProbeAll) return true;
  // During discovery, a local rail whose preferred pair is slow to come up tries other pairs.
  if (!probe_state.connect_started_at || probe_state.discovery_done || peer.active_paths.empty())
    return false;
  const auto preferred_pair = std::ranges::find(preferred, pair.local, &RailPair::local);
  const Path* preferred_path =
      preferred_pair == preferred.end() ? nullptr : peer.FindPath(*preferred_pair);
  return now - *probe_state.connect_started_at > kProbeInterval / 2 &&
         (preferred_path == nullptr || !preferred_path->up());
}

void PathSelector::ProbePreferred(Peer& peer) {
  for (const RailPair pair : BestPairs(peer, RankedPairs(peer))) {
    const Path* path = peer.FindPath(pair);
    if (path == nullptr ||
        (path->health.state == State::kUnknown && !IsUnansweredOrFailing(path))) {
      Probe(peer, pair, Clock::now());
    }
  }
}

void PathSelector::Probe(Peer& peer, RailPair pair, Instant now) {
  const absl::StatusOr<Path*> found = prober_.GetOrCreatePath(peer, pair);
  if (!found.ok()) {
    peer.last_error = found.status();
    return;
  }
  Path& path = **found;
  PathHealth& health = path.health;
  health.probed_at = now;
  if (!health.unanswered_since) health.unanswered_since = now;
  if (now - std::max(*health.unanswered_since, health.reconnected_at) >= kReconnectTimeout &&
      Reconnect(peer, path, now)) {
    ++health.reconnects;
  }
  prober_.SendProbe(peer, path);
}

bool PathSelector::Reconnect(Peer& peer, Path& path, Instant now) {
  if (!hub_.options.may_reconnect || now - path.health.reconnected_at < kMinReconnectInterval)
    return false;
  path.health.reconnected_at = now;
  const fabric::Address& address = peer.remote[path.rails.remote].control;
  if (const auto status = hub_.endpoints[path.rails.local]->Reconnect(path, address, now);
      !status.ok()) {
    peer.last_error = status;
    return false;
  }
  path.write_stats.suspect = true;
  if (&path == peer.control_path) {
    peer.channel.MarkAllLost();
    hub_.control_plane.ScheduleSend(peer);
  }
  return true;
}

void PathSelector::MarkUp(Peer& peer, Path& path) {
  PathHealth& health = path.health;
  if (path.up()) return;
  const bool was_down = std::exchange(health.state, State::kUp) == State::kDown;
  health.missed_rounds = 0;
  SelectActivePaths(peer);
  if (!was_down) return;
  const Instant now = Clock::now();
  const Duration outage = std::chrono::round<milliseconds>(now - health.changed_at);
  health.changed_at = now;
  const std::string text = absl::StrCat("rail ", hub_.RailName(path.rails.local), " to ", peer.name,
                                        " is back in use after ", FormatDuration(outage));
  hub_.stats.RecordEvent("rail back", &peer, text);
  --paths_down_[path.rails.local] == 0 ? hub_.log.WarnToStderr(text) : hub_.log.Warn(text);
}

void PathSelector::MarkDown(Path& path, const Peer& peer, Instant now) {
  PathHealth& health = path.health;
  const bool flaps = health.outages++ != 0 && now - health.changed_at < kFlapWindow;
  health.hold_down = flaps ? std::min(2 * health.hold_down, kMaxHoldDown) : kMinHoldDown;
  health.state = State::kDown;
  health.writes_failed = path.write_stats.failing();
  health.changed_at = now;
  health.first_valid_round = peer.probe_state.round + 1;
  path.write_stats.failures = path.write_stats.stalls = 0;
  ++paths_down_[path.rails.local];
}

void PathSelector::ReportDown(Peer& peer, const Path& path, std::string_view why) {
  const auto name_of = [this](std::string* text, const Path* used) {
    text->append(hub_.RailName(used->rails.local));
    if (used->rails.local != used->rails.remote) {
      absl::StrAppend(text, " (to the peer's rail ", used->rails.remote, ")");
    }
  };
  std::string text =
      absl::StrCat("rail ", hub_.RailName(path.rails.local), " to ", peer.name, " is down: ", why,
                   "; its traffic has moved to ", absl::StrJoin(peer.active_paths, ", ", name_of));
  if (path.health.outages > 1) {
    absl::StrAppend(&text, "; this is outage ", path.health.outages, ", so it is held down for ",
                    FormatDuration(path.health.hold_down));
  }
  hub_.stats.OnRailDown(peer, path, text);
  paths_down_[path.rails.local] == 1 ? hub_.log.WarnToStderr(text) : hub_.log.Warn(text);
}

void PathSelector::ReportMissingRails(Peer& peer, Instant now) {
  peer.probe_state.discovery_done = true;
  const bool on_standby = CountStandbys(peer, peer.control_path->rails) != 0;
  const size_t used = on_standby ? 0 : RemoteRailsInUse(peer);
  if (used == WantedPairCount(peer)) return;
  std::vector<std::string_view> silent;
  for (const RailPair pair : BestPairs(peer, RankedPairs(peer))) {
    const auto starts_here = [pair](const Path* path) { return path->rails.local == pair.local; };
    Path* path = peer.FindPath(pair);
    if (path != nullptr && path->down()) continue;
    if (!on_standby && std::ranges::any_of(peer.active_paths, starts_here) &&
        UsesRemoteRailOf(peer, pair)) {
      continue;
    }
    silent.push_back(hub_.RailName(pair.local));
    // Mark the path down, so that it stays probed and its recovery is logged.
    if (path == nullptr || path->up()) continue;
    MarkDown(*path, peer, now);
    hub_.stats.OnRailDown(peer, *path, absl::StrCat("rail ", silent.back(), " has never answered"));
  }
  if (silent.empty()) return;
  hub_.log.WarnToStderr(absl::StrCat(
      "using only ",
      on_standby ? "a standby" : absl::StrCat(used, " of ", WantedPairCount(peer), " rails"),
      " to ", peer.name, ": it gave no answer over ", absl::StrJoin(silent, ", ")));
}

}  // namespace weft::control
