#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/status/figures.h"
#include "cli/status/report.h"
#include "cli/terminal/table.h"

namespace weft::status {
namespace {

using terminal::Table;
using terminal::Tone;
using Cells = std::vector<Table::Cell>;

constexpr size_t kMostFindings = 5;

// A table of `leading` columns, the counters, and a last column.
Table CountersTable(std::initializer_list<const char*> leading, const char* last) {
  std::vector<Table::Column> columns;
  for (const char* heading : leading) columns.push_back({heading});
  for (const char* heading : {"sent", "received", "messages", "retries", "failovers", "errors",
                              "latency", "waiting", "oldest"}) {
    columns.push_back({heading, Table::Align::kRight});
  }
  columns.push_back({last});
  return Table(columns);
}

Table::Cell Trouble(uint64_t count, Tone tone) {
  return {AmountText(static_cast<double>(count)), count == 0 ? Tone::kPlain : tone};
}

Cells Row(const Report& report, Cells cells, const Counters& counters, Table::Cell last) {
  const Wait wait = counters.AllWaits();
  const std::optional<double> latency = counters.latency.Mean();
  cells.insert(
      cells.end(),
      {{AmountText(static_cast<double>(counters.sent_bytes), "B")},
       {AmountText(static_cast<double>(counters.received_bytes), "B")},
       {AmountText(static_cast<double>(counters.sent_messages + counters.received_messages))},
       Trouble(counters.retries, Tone::kDoubtful),
       Trouble(counters.failovers, Tone::kDoubtful),
       Trouble(counters.errors, Tone::kBad),
       {latency ? TimeText(*latency) : "-"},
       {absl::StrCat(wait.requests)},
       {wait.oldest == 0 ? "-" : TimeText(wait.oldest),
        wait.oldest >= report.least_wait ? Tone::kDoubtful : Tone::kPlain},
       std::move(last)});
  return cells;
}

std::string ShortName(const Process& process) {
  return process.rank.empty() ? absl::StrCat(process.host, ":", process.pid)
                              : absl::StrCat("rank ", process.rank);
}

std::string Awaited(const Report& report, size_t index) {
  const std::vector<WaitGraph::Party>& parties = report.graph.parties();
  const std::vector<WaitGraph::Edge>& edges = parties[index].waits_for;
  if (edges.empty()) return "";
  const WaitGraph::Edge& longest = *std::ranges::max_element(edges, {}, &WaitGraph::Edge::seconds);
  const WaitGraph::Party& party = parties[longest.to];
  const bool alone = std::ranges::all_of(edges, [&](auto& edge) { return edge.to == longest.to; });
  return absl::StrCat(party.process != nullptr ? ShortName(*party.process) : party.name, " (",
                      longest.lost ? "lost" : longest.awaits, alone ? ")" : ") and others");
}

Table ProcessTable(const Report& report, const Rates* rates) {
  Table table = CountersTable({"rank", "host", "pid", "state"}, "waits for");
  for (const size_t index : report.shown) {
    const Process& process = report.job.processes()[index];
    const Job::State state = report.job.StateOf(process);
    const Tone tone = state == Job::State::kSilent ? Tone::kBad : Tone::kPlain;
    const Cells leading = {{process.rank.empty() ? "-" : process.rank},
                           {process.host},
                           {process.pid},
                           {std::string(NameOf(state)), tone}};
    Cells row = Row(report, leading, process.Total(), {Awaited(report, index)});
    if (rates != nullptr) {
      const std::optional<Rates::Rate> rate = rates->Of(process);
      row[leading.size()] = {rate ? AmountText(rate->sent, "B/s") : "-"};
      row[leading.size() + 1] = {rate ? AmountText(rate->received, "B/s") : "-"};
    }
    table.Add(std::move(row));
  }
  return table;
}

Table RailTable(const Report& report) {
  Table table = CountersTable({"process", "device", "rail"}, "state");
  for (const size_t index : report.shown) {
    const Process& process = report.job.processes()[index];
    for (const auto& [device_name, device] : process.devices) {
      const Cells leading = {{ShortName(process)}, {device_name}, {"all"}};
      table.Add(Row(report, leading, device.counters, {}));
      for (const auto& [name, rail] : device.rails) {
        Table::Cell state{rail.standby ? "standby" : "up"};
        if (rail.peers_out != 0) state = {absl::StrCat("out for ", rail.peers_out), Tone::kBad};
        Cells row = Row(report, {leading[0], leading[1], {name}}, rail.counters, state);
        row[leading.size() + 1] = {"-"};
        table.Add(std::move(row));
      }
    }
  }
  return table;
}

Table::Cell StateOf(const Peer& peer) {
  if (peer.lost) return {"lost", Tone::kBad};
  std::vector<std::string> words;
  for (const auto& [awaits, wait] : peer.counters.waits) {
    if (wait.requests != 0) words.push_back(absl::StrCat("awaiting ", awaits));
  }
  if (peer.unanswering()) words.push_back(absl::StrCat("silent for ", TimeText(peer.silent)));
  for (const std::string& rail : peer.rails_out) words.push_back(absl::StrCat(rail, " is out"));
  const bool troubled = peer.unanswering() || !peer.rails_out.empty();
  return {absl::StrJoin(words, ", "), troubled ? Tone::kBad : Tone::kPlain};
}

Table PeerTable(const Report& report) {
  Table table = CountersTable({"process", "device", "peer"}, "state");
  for (const size_t index : report.shown) {
    const Process& process = report.job.processes()[index];
    for (const auto& [device_name, device] : process.devices) {
      for (const auto& [endpoint, peer] : device.peers) {
        const Process* known = report.job.ProcessOf(endpoint, peer);
        const std::string name = known != nullptr    ? ShortName(*known)
                                 : peer.host.empty() ? endpoint
                                                     : NameOf("", peer.host, peer.pid);
        table.Add(Row(report, {{ShortName(process)}, {device_name}, {name}}, peer.counters,
                      StateOf(peer)));
      }
    }
  }
  return table;
}

std::string Conclusion(const Report& report, const terminal::Palette& palette) {
  std::string text;
  const auto say = [&](Tone tone, const std::string& line) {
    absl::StrAppend(&text, palette.Paint(tone, line), "\n");
  };
  const Job& job = report.job;
  if (!job.unread().empty()) {
    say(Tone::kDoubtful, absl::StrCat("Files left out: ", job.unread().size(), ", such as ",
                                      job.unread().front(), "."));
  }
  const auto running = [&job](auto& process) {
    return job.StateOf(process) == Job::State::kRunning;
  };
  if (std::ranges::none_of(job.processes(), running)) {
    const double written =
        std::ranges::max_element(job.processes(), {}, &Process::written)->written;
    say(Tone::kPlain, absl::StrCat("No process is running. This is how things stood ",
                                   TimeText(std::max(job.now() - written, 0.0)), " ago."));
  }
  const std::vector<Finding>& findings = report.findings;
  for (size_t i = 0; i < std::min(findings.size(), kMostFindings); ++i) {
    say(findings[i].kind == Finding::Kind::kRailOut ? Tone::kDoubtful : Tone::kBad,
        findings[i].text);
  }
  if (findings.size() > kMostFindings) {
    say(Tone::kPlain, absl::StrCat("With --json there are ", findings.size(), " findings."));
  }
  if (findings.empty()) {
    say(Tone::kGood, absl::StrCat("No process has waited ", TimeText(report.least_wait),
                                  " for another, and no rail is out."));
  }
  return text;
}

std::string CutTo(const std::string& text, size_t most_lines) {
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  if (lines.size() <= most_lines) return text;
  const size_t left_out = lines.size() - most_lines + 1;
  lines.resize(most_lines - 1);
  return absl::StrCat(absl::StrJoin(lines, "\n"), "\n... ", left_out, " more lines; see --rank\n");
}

}  // namespace

std::string AsText(const Report& report, const Layout& layout) {
  std::string tables = ProcessTable(report, layout.rates).Text(layout.palette);
  if (layout.rails) absl::StrAppend(&tables, "\n", RailTable(report).Text(layout.palette));
  if (layout.peers) absl::StrAppend(&tables, "\n", PeerTable(report).Text(layout.palette));
  const std::string conclusion = Conclusion(report, layout.palette);
  if (layout.lines) {
    // A finding may wrap twice.
    const size_t reserved = 3 * static_cast<size_t>(std::ranges::count(conclusion, '\n')) + 2;
    tables = CutTo(tables, std::max(*layout.lines, reserved + 3) - reserved);
  }
  return absl::StrCat(tables, "\n", conclusion);
}

}  // namespace weft::status
