#include "cli/status/diagnosis.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/status/figures.h"

namespace weft::status {
namespace {

using Edge = WaitGraph::Edge;
using Kind = Finding::Kind;

constexpr size_t kMostNamed = 3;

std::string Plural(size_t count, std::string_view one, std::string_view many) {
  return absl::StrCat(count, " ", count == 1 ? one : many);
}

std::string Some(const WaitGraph& graph, const WaitGraph::Group& group) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < std::min(group.size(), kMostNamed); ++i) {
    names.push_back(graph.parties()[group[i]].name);
  }
  return absl::StrCat(
      absl::StrJoin(names, ", "),
      group.size() > kMostNamed ? absl::StrCat(" and ", group.size() - kMostNamed, " more") : "");
}

std::string_view Deed(std::string_view awaits) {
  if (awaits == "message") return "to send";
  if (awaits == "receive") return "to post a receive";
  if (awaits == "connect") return "to connect";
  return "to take delivery";
}

std::string Complaint(const WaitGraph& graph, const Edge& edge) {
  const std::string& waiter = graph.parties()[edge.from].name;
  if (edge.lost) return absl::StrCat(waiter, " has given it up");
  return absl::StrCat(waiter, " has waited ", TimeText(edge.seconds), " for it ",
                      Deed(edge.awaits));
}

std::pair<Kind, std::string> Condition(const Job& job, const WaitGraph::Party& party) {
  const bool unanswered = std::ranges::any_of(party.awaited_by, &Edge::unanswered);
  const Process* process = party.process;
  if (process == nullptr) {
    if (unanswered) return {Kind::kSilent, "It does not answer, and has no file here"};
    return {Kind::kLate, "It answers, but has no file here to say what it waits for"};
  }
  if (process->ended) return {Kind::kEnded, "It has finalized or exited"};
  if (party.dead || !job.IsCurrent(*process)) {
    const std::string since = TimeText(job.now() - process->written);
    if (!unanswered)
      return {Kind::kLate, absl::StrCat("It answers, but its file is ", since, " old")};
    return {Kind::kSilent,
            absl::StrCat("It has written nothing for ", since, ", so it has died or is stopped")};
  }
  if (unanswered)
    return {Kind::kUnreachable, "It does not answer, so it is cut off or has just died"};
  if (std::ranges::all_of(party.awaited_by, [](auto& edge) { return edge.awaits == "delivery"; })) {
    return {Kind::kStuck, "It answers, but data does not reach it"};
  }
  return {Kind::kLate, "It is alive, and waits for no one on the network"};
}

// Maps each host to the name of one process there that is waiting on the network.
using Waiters = absl::flat_hash_map<std::string_view, std::string_view>;

Waiters WaitersByHost(const WaitGraph& graph) {
  Waiters waiters;
  for (const WaitGraph::Party& party : graph.parties()) {
    if (!party.waits_for.empty()) waiters.try_emplace(party.process->host, party.name);
  }
  return waiters;
}

Finding BlameOne(const Job& job, const WaitGraph& graph, const Waiters& waiters, size_t index) {
  const WaitGraph::Party& party = graph.parties()[index];
  const Edge& longest = *std::ranges::max_element(
      party.awaited_by, {}, [](const Edge& edge) { return std::pair(edge.lost, edge.seconds); });
  const size_t held = graph.HeldUpBy({index});
  const auto [kind, condition] = Condition(job, party);
  Finding finding{kind, party.process, held, longest.seconds,
                  absl::StrCat(Plural(held, "process waits", "processes wait"), " for ", party.name,
                               ". ", condition, "; ", Complaint(graph, longest), ".")};
  if (kind != Kind::kLate || party.process == nullptr) return finding;
  if (const auto neighbour = waiters.find(party.process->host); neighbour != waiters.end()) {
    finding.may_be_blameless = true;
    absl::StrAppend(&finding.text, " It may itself be waiting, within its host, for ",
                    neighbour->second, ".");
  }
  return finding;
}

// Returns the member that has lost contact with the most others, in either direction.
size_t MostCutOff(const WaitGraph& graph, const WaitGraph::Group& circle) {
  return *std::ranges::max_element(circle, {}, [&](size_t member) {
    std::set<size_t> others;
    for (const Edge& edge : graph.parties()[member].awaited_by) {
      if (edge.unanswered) others.insert(edge.from);
    }
    const size_t complaints = others.size();
    for (const Edge& edge : graph.parties()[member].waits_for) {
      if (edge.unanswered) others.insert(edge.to);
    }
    return std::pair(others.size(), complaints);
  });
}

// A cycle need not be a deadlock: a network failure between two processes also causes one.
Finding BlameCircle(const WaitGraph& graph, const WaitGraph::Group& circle) {
  const std::vector<WaitGraph::Party>& parties = graph.parties();
  std::vector<Edge> edges;
  for (const size_t member : circle) {
    edges.insert(edges.end(), parties[member].waits_for.begin(), parties[member].waits_for.end());
  }
  std::ranges::stable_sort(edges, std::ranges::greater(), &Edge::seconds);
  const size_t held = graph.HeldUpBy(circle) + circle.size() - 1;
  const auto finding = [&](Kind kind, size_t suspect, std::string text) {
    return Finding{kind, parties[suspect].process, held, edges.front().seconds, std::move(text)};
  };

  if (std::ranges::any_of(edges, &Edge::unanswered)) {
    const size_t suspect = MostCutOff(graph, circle);
    const Edge& edge = *std::ranges::find_if(edges, [suspect](const Edge& each) {
      return each.unanswered && (each.from == suspect || each.to == suspect);
    });
    return finding(Kind::kUnreachable, suspect,
                   absl::StrCat(Plural(held, "process waits", "processes wait"), " for ",
                                parties[suspect].name, ". It is cut off from ",
                                parties[edge.from == suspect ? edge.to : edge.from].name,
                                ", or has just died."));
  }
  if (const auto stuck = std::ranges::find(edges, "delivery", &Edge::awaits);
      stuck != edges.end()) {
    return finding(Kind::kStuck, stuck->to,
                   absl::StrCat("Data from ", parties[stuck->from].name, " to ",
                                parties[stuck->to].name, " has been under way for ",
                                TimeText(stuck->seconds), ", though both answer."));
  }
  const size_t latest = *std::ranges::min_element(circle, {}, [&](size_t member) {
    return std::ranges::max(parties[member].waits_for, {}, &Edge::seconds).seconds;
  });
  return finding(
      Kind::kCircle, latest,
      absl::StrCat(circle.size(), " processes wait for each other: ", Some(graph, circle),
                   ". They may be in different collectives; the last to start waiting "
                   "was ",
                   parties[latest].name, "."));
}

void AddRailsOut(const Process& process, std::vector<Finding>& findings) {
  for (const auto& [device_name, device] : process.devices) {
    for (const auto& [name, rail] : device.rails) {
      if (rail.peers_out == 0) continue;
      findings.push_back({Kind::kRailOut, &process, rail.peers_out, 0,
                          absl::StrCat("Rail ", name, " of ", NameOf(process), " is out for ",
                                       Plural(rail.peers_out, "peer", "peers"), ".")});
    }
  }
}

}  // namespace

std::string_view NameOf(Finding::Kind kind) {
  constexpr std::array kNames = {"silent", "unreachable", "ended",   "late",
                                 "stuck",  "circle",      "rail_out"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<Finding> Diagnose(const Job& job, const WaitGraph& graph) {
  std::vector<Finding> findings;
  const Waiters waiters = WaitersByHost(graph);
  for (const WaitGraph::Group& end : graph.Ends()) {
    findings.push_back(end.size() == 1 ? BlameOne(job, graph, waiters, end.front())
                                       : BlameCircle(graph, end));
  }
  for (const Process& process : job.processes()) {
    if (job.IsCurrent(process) && !process.ended) AddRailsOut(process, findings);
  }
  std::ranges::stable_sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(a.kind, a.may_be_blameless, b.affected, b.seconds) <
           std::tie(b.kind, b.may_be_blameless, a.affected, a.seconds);
  });
  return findings;
}

}  // namespace weft::status
