#include "cli/status/diagnosis.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/status/format.h"
#include "cli/terminal/table.h"

namespace weft::status {
namespace {

using terminal::Pluralize;
using Edge = WaitGraph::Edge;
using Kind = Finding::Kind;

constexpr size_t kMaxNamed = 3;

std::string ListNames(const WaitGraph& graph, const WaitGraph::Group& group) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < std::min(group.size(), kMaxNamed); ++i) {
    names.push_back(graph.vertices()[group[i]].name);
  }
  return absl::StrCat(
      absl::StrJoin(names, ", "),
      group.size() > kMaxNamed ? absl::StrCat(" and ", group.size() - kMaxNamed, " more") : "");
}

std::string_view AwaitedAction(std::string_view awaits) {
  if (awaits == "message") return "to send";
  if (awaits == "receive") return "to post a receive";
  if (awaits == "connect") return "to connect";
  return "to take delivery";
}

std::string DescribeWait(const WaitGraph& graph, const Edge& edge) {
  const std::string& waiter = graph.vertices()[edge.from].name;
  if (edge.lost) return absl::StrCat(waiter, " has declared it lost");
  return absl::StrCat(waiter, " has waited ", FormatSeconds(edge.seconds), " for it ",
                      AwaitedAction(edge.awaits));
}

std::pair<Kind, std::string> Classify(const Job& job, const WaitGraph::Vertex& vertex) {
  const bool unanswered = std::ranges::any_of(vertex.awaited_by, &Edge::unanswered);
  const Process* process = vertex.process;
  if (process == nullptr) {
    if (unanswered) return {Kind::kSilent, "It does not answer, and has no file here"};
    return {Kind::kLate, "It answers, but has no file here to say what it waits for"};
  }
  if (process->ended) return {Kind::kEnded, "It has finalized or exited"};
  if (vertex.dead || !job.IsCurrent(*process)) {
    const std::string since = FormatSeconds(job.now() - process->write_time);
    if (!unanswered)
      return {Kind::kLate, absl::StrCat("It answers, but its file is ", since, " old")};
    return {Kind::kSilent,
            absl::StrCat("It has written nothing for ", since, ", so it has died or is stopped")};
  }
  if (unanswered)
    return {Kind::kUnreachable, "It does not answer, so it is cut off or has just died"};
  if (std::ranges::all_of(vertex.awaited_by,
                          [](auto& edge) { return edge.awaits == "delivery"; })) {
    return {Kind::kStuck, "It answers, but data does not reach it"};
  }
  return {Kind::kLate, "It is alive, and waits for no one on the network"};
}

// Maps each host to the name of one process there that is waiting on the network.
using Waiters = absl::flat_hash_map<std::string_view, std::string_view>;

Waiters WaitersByHost(const WaitGraph& graph) {
  Waiters waiters;
  for (const WaitGraph::Vertex& vertex : graph.vertices()) {
    if (!vertex.waits_for.empty()) waiters.try_emplace(vertex.process->host, vertex.name);
  }
  return waiters;
}

Finding DiagnoseProcess(const Job& job, const WaitGraph& graph, const Waiters& waiters,
                        size_t index) {
  const WaitGraph::Vertex& vertex = graph.vertices()[index];
  const Edge& longest = *std::ranges::max_element(
      vertex.awaited_by, {}, [](const Edge& edge) { return std::pair(edge.lost, edge.seconds); });
  const size_t blocked = graph.CountBlockedBy({index});
  const auto [kind, description] = Classify(job, vertex);
  Finding finding{
      kind, vertex.process, blocked, longest.seconds,
      absl::StrCat(Pluralize(blocked, "process waits", "processes wait"), " for ", vertex.name,
                   ". ", description, "; ", DescribeWait(graph, longest), ".")};
  if (kind != Kind::kLate || vertex.process == nullptr) return finding;
  if (const auto neighbour = waiters.find(vertex.process->host); neighbour != waiters.end()) {
    finding.may_wait_locally = true;
    absl::StrAppend(&finding.text, " It may itself be waiting, within its host, for ",
                    neighbour->second, ".");
  }
  return finding;
}

// Returns the member that has lost contact with the most others, in either direction.
size_t FindMostIsolated(const WaitGraph& graph, const WaitGraph::Group& cycle) {
  return *std::ranges::max_element(cycle, {}, [&](size_t member) {
    std::set<size_t> others;
    for (const Edge& edge : graph.vertices()[member].awaited_by) {
      if (edge.unanswered) others.insert(edge.from);
    }
    const size_t reporters = others.size();
    for (const Edge& edge : graph.vertices()[member].waits_for) {
      if (edge.unanswered) others.insert(edge.to);
    }
    return std::pair(others.size(), reporters);
  });
}

// A cycle need not be a deadlock: a network failure between two processes also causes one.
Finding DiagnoseCycle(const WaitGraph& graph, const WaitGraph::Group& cycle) {
  const std::vector<WaitGraph::Vertex>& vertices = graph.vertices();
  std::vector<Edge> edges;
  for (const size_t member : cycle) {
    edges.insert(edges.end(), vertices[member].waits_for.begin(), vertices[member].waits_for.end());
  }
  std::ranges::stable_sort(edges, std::ranges::greater(), &Edge::seconds);
  const size_t blocked = graph.CountBlockedBy(cycle) + cycle.size() - 1;
  const auto finding = [&](Kind kind, size_t suspect, std::string text) {
    return Finding{kind, vertices[suspect].process, blocked, edges.front().seconds,
                   std::move(text)};
  };

  if (std::ranges::any_of(edges, &Edge::unanswered)) {
    const size_t suspect = FindMostIsolated(graph, cycle);
    const Edge& edge = *std::ranges::find_if(edges, [suspect](const Edge& each) {
      return each.unanswered && (each.from == suspect || each.to == suspect);
    });
    return finding(Kind::kUnreachable, suspect,
                   absl::StrCat(Pluralize(blocked, "process waits", "processes wait"), " for ",
                                vertices[suspect].name, ". It is cut off from ",
                                vertices[edge.from == suspect ? edge.to : edge.from].name,
                                ", or has just died."));
  }
  if (const auto stuck = std::ranges::find(edges, "delivery", &Edge::awaits);
      stuck != edges.end()) {
    return finding(Kind::kStuck, stuck->to,
                   absl::StrCat("Data from ", vertices[stuck->from].name, " to ",
                                vertices[stuck->to].name, " has been under way for ",
                                FormatSeconds(stuck->seconds), ", though both answer."));
  }
  const size_t latest = *std::ranges::min_element(cycle, {}, [&](size_t member) {
    return std::ranges::max(vertices[member].waits_for, {}, &Edge::seconds).seconds;
  });
  return finding(
      Kind::kCycle, latest,
      absl::StrCat(cycle.size(), " processes wait for each other: ", ListNames(graph, cycle),
                   ". They may be in different collectives; the last to start waiting "
                   "was ",
                   vertices[latest].name, "."));
}

void AddDownRails(const Process& process, std::vector<Finding>& findings) {
  for (const auto& [device_name, device] : process.devices) {
    for (const auto& [name, rail] : device.rails) {
      if (rail.peers_down == 0) continue;
      findings.push_back({Kind::kRailDown, &process, rail.peers_down, 0,
                          absl::StrCat("Rail ", name, " of ", NameOf(process), " is down for ",
                                       Pluralize(rail.peers_down, "peer"), ".")});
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
  for (const WaitGraph::Group& sink : graph.Sinks()) {
    findings.push_back(sink.size() == 1 ? DiagnoseProcess(job, graph, waiters, sink.front())
                                        : DiagnoseCycle(graph, sink));
  }
  for (const Process& process : job.processes()) {
    if (job.IsCurrent(process) && !process.ended) AddDownRails(process, findings);
  }
  std::ranges::stable_sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(a.kind, a.may_wait_locally, b.affected, b.seconds) <
           std::tie(b.kind, b.may_wait_locally, a.affected, a.seconds);
  });
  return findings;
}

}  // namespace weft::status
