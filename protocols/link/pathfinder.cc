#include "protocols/link/pathfinder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "protocols/link/link.h"
#include "protocols/link/pairing.h"

namespace weft::link {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using State = Health::State;

// A path is marked down after missing this many rounds while a better one answered. That is long
// enough for tcp to recover from two losses in a row.
constexpr uint8_t kMissesOfADeadPath = 4;
// Probing widens while the active paths are silent: to paths in hold-down, then to all pairs.
constexpr uint32_t kRoundsBeforeHeldPaths = 2;
constexpr uint32_t kRoundsBeforeAllPairs = 3;
// Between probes of a path that is not up.
constexpr Duration kCallSpacing = milliseconds(900);
// For this long after a connect, a local rail tries other remote rails if its preferred is silent.
constexpr Duration kSearchTime = seconds(5);
// A path whose probes go unanswered for this long gets a new tcp connection. That leaves the kernel
// time to retry a connect.
constexpr Duration kPatienceWithConnection = milliseconds(2500);
constexpr Duration kRenewalSpacing = seconds(1);
// A path that fails again this soon after coming back is held down twice as long as the last time.
constexpr Duration kFlapTime = seconds(60);
constexpr Duration kShortestHold = seconds(1);
constexpr Duration kLongestHold = seconds(64);
// Enough rounds to find a better path if there is one. A failing path that is still not replaced
// then has its failures cleared, and is tried again.
constexpr uint8_t kMostRoundsFailing = 10;

bool Works(const Path& path) {
  return !path.flow.failing() && (path.health.answered || path.flow.delivered);
}

bool Doubted(const Path* path) { return path->health.unanswered_since || path->flow.failing(); }

size_t RemoteRailsInUse(const Peer& peer) {
  uint32_t rails = 0;
  for (const Path* path : peer.paired) rails |= 1U << path->rails.remote;
  return static_cast<size_t>(std::popcount(rails));
}

bool UsesRemoteRailOf(const Peer& peer, RailPair pair) {
  return std::ranges::any_of(
      peer.paired, [pair](const Path* path) { return path->rails.remote == pair.remote; });
}

bool SharesARailWithFailedWrites(const Peer& peer, RailPair pair) {
  return std::ranges::any_of(peer.paths, [pair](const auto& path) {
    return path->out() && path->health.writes_failed &&
           (path->rails.local == pair.local || path->rails.remote == pair.remote);
  });
}

}  // namespace

absl::Status Pathfinder::Dial(Peer& peer, std::span<const std::string> addresses, Token listener) {
  if (peer.search.dialed_at || peer.loss) return absl::OkStatus();
  peer.search.dialed_at = Clock::now();
  peer.search.listener = listener;
  if (!peer.introduced()) {
    for (const std::string& address : addresses) peer.remote.push_back({.control = {address}});
  }
  CallPreferred(peer);
  if (!peer.paths.empty()) return absl::OkStatus();
  for (const RailPair pair : Ranked(peer)) Call(peer, pair, Clock::now());
  return peer.paths.empty() ? peer.last_error : absl::OkStatus();
}

void Pathfinder::OnHello(Peer& peer, Path& path, uint16_t renewals) {
  // The peer has reconnected for lack of answers, so our connection to it is probably stuck too.
  if (renewals != path.health.peers_renewals && Renew(peer, path, Clock::now())) {
    path.health.peers_renewals = renewals;
  }
}

void Pathfinder::OnWelcome(Peer& peer, Path& path, uint32_t round) {
  Health& health = path.health;
  if (Precedes(round, health.first_valid_round)) return;
  // The path has had an outage, from which its data connection may not have recovered.
  if (health.unanswered_since && Clock::now() - *health.unanswered_since > seconds(1)) {
    path.flow.shaken = true;
  }
  // An earlier probe was lost, so the records sent at that time were too. Retransmit now, as a
  // flapping path may be down again by the next round.
  if (&path == peer.control &&
      health.unanswered_since.value_or(health.called_at) != health.called_at) {
    peer.channel.MarkAllLost();
  }
  health.unanswered_since.reset();
  health.answered = true;
  const bool first = peer.paired.empty();
  MarkUp(peer, path);
  // The hello-ack lists all of the peer's rails, for which its handle may not have had room.
  if (first && peer.search.dialed_at) CallPreferred(peer);
}

void Pathfinder::Adopt(Peer& peer, Path& path) {
  path.health.answered = true;
  const bool first = peer.paired.empty();
  MarkUp(peer, path);
  if (first && peer.search.dialed_at) CallPreferred(peer);
}

void Pathfinder::OnPathOut(Peer& peer, const PathOut& news) {
  Path* out = peer.PathOver({news.out.remote, news.out.local});
  Path* working = peer.PathOver({news.working.remote, news.working.local});
  if (out == nullptr || out->out() || working == nullptr || working == out || !working->data)
    return;
  // A report that arrives over the reported path is stale: the peer has since gone back to it.
  if (out->rails == peer.channel.delivering_rails()) return;
  MarkOut(*out, peer, Clock::now());
  out->health.writes_failed = news.writes_fail != 0;
  Adopt(peer, *working);
  Choose(peer);
  ReportOut(peer, *out, "the peer has found it so");
}

void Pathfinder::Forget(Peer& peer) {
  for (const auto& path : peer.paths) {
    if (path->out()) --paths_out_[path->rails.local];
    path->health.state = State::kUnproven;
    path->detour = {};
    path->knock.reset();
  }
}

bool Pathfinder::Round(Peer& peer, bool doubt, Instant now) {
  Search& search = peer.search;
  ++search.round;
  Judge(peer, now);
  const bool searching = search.dialed_at && !search.shortfall_checked && !Content(peer);
  const bool trouble = doubt || std::ranges::any_of(peer.paired, Doubted);
  if (trouble || !Content(peer)) MakeCalls(peer, trouble, now);
  if (!searching) {
    search.shortfall_checked = search.dialed_at.has_value();
  } else if (!peer.paired.empty() && now - *search.dialed_at > kSearchTime) {
    ReportShortfall(peer, now);
  }
  return trouble || searching;
}

int Pathfinder::StandbysIn(const Peer& peer, RailPair pair) const {
  return (pair.local >= MainRails() ? 1 : 0) +
         (peer.has_standby && pair.remote + 1U == peer.rails ? 1 : 0);
}

size_t Pathfinder::PairsWanted(const Peer& peer) const {
  return std::min(MainRails(), peer.remote.size() - (peer.has_standby ? 1 : 0));
}

std::vector<RailPair> Pathfinder::Ranked(const Peer& peer) const {
  std::vector<RailPair> ranked = RankPairs(hub_.rails.size(), peer.remote.size(), [&](auto pair) {
    const std::string& address = peer.remote[pair.remote].control.bytes;
    return hub_.rails[pair.local]->nic().subnet.Holds(std::as_bytes(std::span(address)));
  });
  std::ranges::stable_sort(ranked, {}, [&](RailPair pair) {
    return std::pair(SharesARailWithFailedWrites(peer, pair), StandbysIn(peer, pair));
  });
  return ranked;
}

std::vector<RailPair> Pathfinder::Best(const Peer& peer, std::vector<RailPair> ranked) const {
  if (ranked.empty()) return ranked;
  // A standby is used only if it ranks first, and then alone.
  if (StandbysIn(peer, ranked.front()) != 0) return {ranked.front()};
  std::erase_if(ranked, [&](RailPair pair) { return StandbysIn(peer, pair) != 0; });
  return ChoosePairs(ranked, PairsWanted(peer));
}

bool Pathfinder::Content(const Peer& peer) const {
  const std::vector<Path*>& paired = peer.paired;
  if (std::ranges::any_of(peer.paths, &Path::out)) return false;
  if (!paired.empty() && StandbysIn(peer, paired.front()->rails) != 0) return false;
  if (!peer.search.dialed_at) return true;
  if (RemoteRailsInUse(peer) != PairsWanted(peer)) return false;
  if (peer.search.shortfall_checked) return true;
  // Keep looking until the preferred remote rails are in use. A peer with more rails than we have
  // may have answered on others first, and NIC atomics need its first rail.
  return std::ranges::all_of(Best(peer, Ranked(peer)),
                             [&peer](RailPair pair) { return UsesRemoteRailOf(peer, pair); });
}

void Pathfinder::Choose(Peer& peer) {
  std::vector<RailPair> up = Ranked(peer);
  std::erase_if(up, [&peer](RailPair pair) {
    const Path* path = peer.PathOver(pair);
    return path == nullptr || !path->up();
  });
  peer.paired.clear();
  for (const RailPair pair : Best(peer, std::move(up))) peer.paired.push_back(peer.PathOver(pair));
  Check(!peer.paired.empty(), "a path is given up only for one that is up");
  // Records stay on their path while it is active. When they move, the unacked ones are resent.
  if (peer.control != nullptr && peer.Uses(*peer.control)) return;
  peer.control = peer.paired.front();
  peer.channel.MarkAllLost();
  hub_.link.ScheduleFlush(peer);
}

void Pathfinder::Judge(Peer& peer, Instant now) {
  const auto answers = [](const auto& path) { return path->up() && path->health.answered; };
  const auto serves = [&](const auto& path) { return answers(path) && !path->flow.failing(); };
  const bool another_serves = std::ranges::any_of(peer.paths, serves);
  // An inactive path with failing writes does not count, as it is demoted to kUnknown below.
  const bool another_answers = another_serves || std::ranges::any_of(peer.paired, answers);
  const bool answered = std::ranges::any_of(peer.paired, serves);
  const bool silent = peer.paired.empty() ? !peer.paths.empty()
                                          : std::ranges::all_of(peer.paired, Doubted) && !answered;
  peer.search.silent_rounds = silent ? peer.search.silent_rounds + 1 : 0;

  std::vector<const Path*> lost;
  for (const auto& path : peer.paths) {
    Health& health = path->health;
    Flow& flow = path->flow;
    if (Works(*path)) {
      health.missed = 0;
    } else if (!peer.Uses(*path)) {
      if (path->up() && flow.pieces == 0) health.state = State::kUnproven;
    }
    // A path is marked down only in favor of a better one. For a silent path, even one whose writes
    // fail is better: those writes may be waiting for a record that is stuck on the silent path.
    const bool has_better = health.answered ? another_serves : another_answers;
    if (path->up() && !Works(*path) && Doubted(path.get()) && has_better &&
        ++health.missed >= kMissesOfADeadPath) {
      lost.push_back(path.get());
      MarkOut(*path, peer, now);
    }
    health.answered = false;
    flow.rounds_failing = flow.failing() ? flow.rounds_failing + 1 : 0;
    if (flow.rounds_failing > kMostRoundsFailing) flow.failures = health.missed = 0;
  }
  if (!lost.empty()) Choose(peer);
  for (const Path* path : lost) {
    const bool writes_failed = path->health.writes_failed;
    const PathOut news{path->rails, peer.control->rails, writes_failed};
    hub_.link.Send(peer, {.type = RecordType::kPathOut, .body = BytesOf(news)});
    ReportOut(peer, *path,
              writes_failed ? "it answers, but data does not get through" : "it does not answer");
  }
}

void Pathfinder::MakeCalls(Peer& peer, bool trouble, Instant now) {
  const std::vector<RailPair> ranked = Ranked(peer);
  const std::vector<RailPair> preferred = Best(peer, ranked);
  for (const RailPair pair : ranked) {
    const Path* path = peer.PathOver(pair);
    if (path != nullptr && path->up() ? trouble : WorthCalling(peer, pair, preferred, now)) {
      Call(peer, pair, now);
    }
  }
}

bool Pathfinder::WorthCalling(const Peer& peer, RailPair pair, std::span<const RailPair> preferred,
                              Instant now) const {
  const Search& search = peer.search;
  const Path* path = peer.PathOver(pair);
  const bool is_preferred = std::ranges::count(preferred, pair) != 0;
  // Probe every round instead of every kProbeInterval: in the first rounds of a silence, and on the
  // preferred pairs of a peer that has never answered.
  const bool hurry =
      search.silent_rounds != 0 &&
      (search.silent_rounds <= kRoundsBeforeAllPairs + 1 || (is_preferred && peer.paired.empty()));
  if (path != nullptr && !hurry && now - path->health.called_at < kCallSpacing) return false;
  if (path != nullptr && path->out()) {
    return now - path->health.changed_at >= path->health.hold ||
           search.silent_rounds >= kRoundsBeforeHeldPaths;
  }
  // Unless the paths are silent, only the connecting side adds rails. Both sides leave a standby.
  if (is_preferred) {
    const bool on_standby = !peer.paired.empty() && StandbysIn(peer, peer.control->rails) != 0;
    return search.dialed_at || on_standby || search.silent_rounds != 0;
  }
  if (StandbysIn(peer, pair) != 0) return search.silent_rounds != 0;
  if (search.silent_rounds >= kRoundsBeforeAllPairs) return true;
  // During discovery, a local rail whose preferred pair is slow to come up tries other pairs.
  if (!search.dialed_at || search.shortfall_checked || peer.paired.empty()) return false;
  const auto partner = std::ranges::find(preferred, pair.local, &RailPair::local);
  const Path* own = partner == preferred.end() ? nullptr : peer.PathOver(*partner);
  return now - *search.dialed_at > kCallSpacing / 2 && (own == nullptr || !own->up());
}

void Pathfinder::CallPreferred(Peer& peer) {
  for (const RailPair pair : Best(peer, Ranked(peer))) {
    const Path* path = peer.PathOver(pair);
    if (path == nullptr || (path->health.state == State::kUnproven && !Doubted(path))) {
      Call(peer, pair, Clock::now());
    }
  }
}

void Pathfinder::Call(Peer& peer, RailPair pair, Instant now) {
  const absl::StatusOr<Path*> found = greeter_.PathTo(peer, pair);
  if (!found.ok()) {
    peer.last_error = found.status();
    return;
  }
  Path& path = **found;
  Health& health = path.health;
  health.called_at = now;
  if (!health.unanswered_since) health.unanswered_since = now;
  if (now - std::max(*health.unanswered_since, health.renewed_at) >= kPatienceWithConnection &&
      Renew(peer, path, now)) {
    ++health.renewals;
  }
  greeter_.Call(peer, path);
}

bool Pathfinder::Renew(Peer& peer, Path& path, Instant now) {
  if (!hub_.options.may_renew || now - path.health.renewed_at < kRenewalSpacing) return false;
  path.health.renewed_at = now;
  const fabric::Address& address = peer.remote[path.rails.remote].control;
  if (const auto status = hub_.ports[path.rails.local]->Renew(path, address, now); !status.ok()) {
    peer.last_error = status;
    return false;
  }
  path.flow.shaken = true;
  if (&path == peer.control) {
    peer.channel.MarkAllLost();
    hub_.link.ScheduleFlush(peer);
  }
  return true;
}

void Pathfinder::MarkUp(Peer& peer, Path& path) {
  Health& health = path.health;
  if (path.up()) return;
  const bool was_out = std::exchange(health.state, State::kUp) == State::kOut;
  health.missed = 0;
  Choose(peer);
  if (!was_out) return;
  const Instant now = Clock::now();
  const Duration outage = std::chrono::round<milliseconds>(now - health.changed_at);
  health.changed_at = now;
  const std::string text = absl::StrCat("rail ", hub_.NameOf(path.rails.local), " to ", peer.name,
                                        " is back in use after ", FormatDuration(outage));
  hub_.meter.Note("rail back", &peer, text);
  --paths_out_[path.rails.local] == 0 ? hub_.log.Alert(text) : hub_.log.Warn(text);
}

void Pathfinder::MarkOut(Path& path, const Peer& peer, Instant now) {
  Health& health = path.health;
  const bool flaps = health.outages++ != 0 && now - health.changed_at < kFlapTime;
  health.hold = flaps ? std::min(2 * health.hold, kLongestHold) : kShortestHold;
  health.state = State::kOut;
  health.writes_failed = path.flow.failing();
  health.changed_at = now;
  health.first_valid_round = peer.search.round + 1;
  path.flow.failures = path.flow.stalls = 0;
  ++paths_out_[path.rails.local];
}

void Pathfinder::ReportOut(Peer& peer, const Path& path, std::string_view why) {
  const auto name_of = [this](std::string* out, const Path* used) {
    out->append(hub_.NameOf(used->rails.local));
    if (used->rails.local != used->rails.remote) {
      absl::StrAppend(out, " (to the peer's rail ", used->rails.remote, ")");
    }
  };
  std::string text =
      absl::StrCat("rail ", hub_.NameOf(path.rails.local), " to ", peer.name, " is out: ", why,
                   "; its traffic has moved to ", absl::StrJoin(peer.paired, ", ", name_of));
  if (path.health.outages > 1) {
    absl::StrAppend(&text, "; this is outage ", path.health.outages, ", and it rests for ",
                    FormatDuration(path.health.hold));
  }
  hub_.meter.OnRailOut(peer, path, text);
  paths_out_[path.rails.local] == 1 ? hub_.log.Alert(text) : hub_.log.Warn(text);
}

void Pathfinder::ReportShortfall(Peer& peer, Instant now) {
  peer.search.shortfall_checked = true;
  const bool on_standby = StandbysIn(peer, peer.control->rails) != 0;
  const size_t used = on_standby ? 0 : RemoteRailsInUse(peer);
  if (used == PairsWanted(peer)) return;
  std::vector<std::string_view> silent;
  for (const RailPair pair : Best(peer, Ranked(peer))) {
    const auto starts_here = [pair](const Path* path) { return path->rails.local == pair.local; };
    Path* path = peer.PathOver(pair);
    if (path != nullptr && path->out()) continue;
    if (!on_standby && std::ranges::any_of(peer.paired, starts_here) &&
        UsesRemoteRailOf(peer, pair)) {
      continue;
    }
    silent.push_back(hub_.NameOf(pair.local));
    // Mark the path down, so that it stays probed and its recovery is logged.
    if (path == nullptr || path->up()) continue;
    MarkOut(*path, peer, now);
    hub_.meter.OnRailOut(peer, *path, absl::StrCat("rail ", silent.back(), " has never answered"));
  }
  if (silent.empty()) return;
  hub_.log.Alert(absl::StrCat(
      "using only ",
      on_standby ? "a standby" : absl::StrCat(used, " of ", PairsWanted(peer), " rails"), " to ",
      peer.name, ": it gave no answer over ", absl::StrJoin(silent, ", ")));
}

}  // namespace weft::link
