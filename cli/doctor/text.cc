// Formats the report as text.

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/doctor/output.h"
#include "cli/doctor/verdict.h"
#include "cli/terminal/table.h"
#include "core/units.h"
#include "protocols/link/handle.h"

namespace weft::doctor {
namespace {

using terminal::Palette;
using terminal::Table;
using terminal::Tone;
using enum Table::Align;

std::string OneLine(const Software& software) {
  if (software.path.empty()) return software.why_absent;
  return absl::StrCat(software.version, software.version.empty() ? "" : ", ", software.path);
}

std::string Counted(size_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string DevicesOf(const Checkup& node) {
  std::map<uint32_t, size_t> rails;
  for (const KeptNic& nic : node.nics) ++rails[nic.device];
  const auto [fewest, most] =
      std::ranges::minmax_element(rails, {}, [](auto& one) { return one.second; });
  return absl::StrCat(rails.size(), ", with ",
                      fewest->second == most->second ? "" : absl::StrCat(fewest->second, " to "),
                      Counted(most->second, "rail"), rails.size() == 1 ? "" : " each");
}

Table Overview(const Checkup& node) {
  Table table({{}, {}});
  const auto add = [&table](const char* name, const std::string& value) {
    table.Add({{name}, {value}});
  };
  add("Weft", node.weft_version);
  add("libfabric", OneLine(node.libfabric));
  add("CUDA", OneLine(node.cuda) + (node.gpus == 0 ? "" : ", " + Counted(node.gpus, "GPU")));
  if (node.started()) {
    add("provider", node.provider);
    add("protocol", link::NameOf(link::ProtocolId{node.protocol}));
    add("devices", DevicesOf(node));
    add("GPUDirect", node.about_gpu_direct);
    add("failover", std::string(absl::StripPrefix(node.about_failover, "failover is ")));
    add("NCCL may use", link::NcclProtoFor(node.ll_protocols));
  }
  add("locked memory", node.lockable_bytes == Checkup::kUnlimited
                           ? "unlimited"
                           : "up to " + FormatSize(node.lockable_bytes));
  return table;
}

Table Kept(const Checkup& node) {
  Table table({{"NIC"},
               {"device", kRight},
               {"rail", kRight},
               {"Gbit/s", kRight},
               {"GPUDirect"},
               {"PCI"},
               {"IP"}});
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  for (const KeptNic& nic : node.nics) {
    const double speed = static_cast<double>(nic.megabits_per_second) / 1000;
    table.Add({{nic.name},
               {absl::StrCat(nic.device)},
               {absl::StrCat(nic.rail)},
               {speed == 0 ? "-" : absl::StrCat(speed)},
               {nic.gpu_direct ? "yes" : "no"},
               {or_dash(nic.pci_address)},
               {or_dash(nic.ip_address)}});
  }
  return table;
}

Table Rejected(const Checkup& node) {
  Table table({{}, {}});
  for (const RejectedNic& nic : node.rejected) table.Add({{nic.name}, {nic.why}});
  return table;
}

Table SettingsOf(const Checkup& node) {
  Table table({{"name"}, {"source"}, {"value"}});
  for (const auto& [name, value, source] : node.settings) {
    const Tone tone = source == "default" ? Tone::kPlain : Tone::kHeading;
    const std::string from = source == name     ? "environment"
                             : source == "weft" ? "set by Weft"
                                                : source;
    table.Add({{name, tone}, {from, tone}, {value, tone}});
  }
  return table;
}

Table RailsOf(const Report& report) {
  Table table({{"here"},
               {"peer"},
               {"verdict"},
               {"latency us", kRight},
               {"out Gbit/s", kRight},
               {"in Gbit/s", kRight},
               {"checked MB", kRight}});
  const auto scaled = [](auto figure, double factor) {
    return Table::Cell{terminal::ThreeDigits(static_cast<double>(figure) * factor)};
  };
  for (const RailReport& rail : report.rails) {
    const Tone tone = rail.works() && !rail.slow ? Tone::kGood : Tone::kBad;
    std::vector<Table::Cell> row = {
        {rail.nic.name}, {rail.peer_nic.name}, {std::string(VerdictOn(rail)), tone}};
    if (rail.works()) {
      row.push_back(scaled(std::chrono::nanoseconds(rail.latency()).count(), 1e-3));
      row.push_back(scaled(rail.here.bytes_per_second, 8e-9));
      row.push_back(scaled(rail.there.bytes_per_second, 8e-9));
      row.push_back(scaled(rail.here.checked_bytes + rail.there.checked_bytes, 1e-6));
    }
    table.Add(std::move(row));
  }
  return table;
}

std::string Conclusion(const Report& report, const Palette& palette) {
  std::string text;
  size_t advice = 0;
  for (const Finding& finding : report.findings) {
    const bool mild = finding.severity == Finding::Severity::kAdvice;
    advice += mild ? 1 : 0;
    absl::StrAppend(
        &text,
        mild ? palette.Paint(Tone::kDoubtful, "advice") : palette.Paint(Tone::kBad, "problem"),
        finding.place == Finding::Place::kPeer ? " on the peer: " : ": ",
        palette.Paint(Tone::kPlain, finding.text), "\n");
    if (finding.fix.empty()) continue;
    absl::StrAppend(&text, "  fix: ", palette.Paint(Tone::kPlain, finding.fix), "\n");
  }
  std::vector<std::string> counts;
  if (const size_t problems = report.findings.size() - advice; problems != 0) {
    counts.push_back(Counted(problems, "problem"));
  }
  if (advice != 0) counts.push_back(Counted(advice, "piece") + " of advice");
  return absl::StrCat(text, text.empty() ? "" : "\n",
                      report.healthy ? palette.Paint(Tone::kGood, "healthy")
                                     : palette.Paint(Tone::kBad, "unhealthy"),
                      counts.empty() ? "" : ": ", absl::StrJoin(counts, ", "), "\n");
}

}  // namespace

std::string AsText(const Report& report, const Palette& palette) {
  std::string text;
  const auto section = [&](const std::string& heading, const Table& table) {
    if (table.empty()) return;
    absl::StrAppend(&text, palette.Paint(Tone::kHeading, heading), "\n", table.Text(palette, "  "),
                    "\n");
  };
  section("Settings", SettingsOf(report.node));
  section("Node " + report.node.host, Overview(report.node));
  section("NICs in use", Kept(report.node));
  section("Left out", Rejected(report.node));
  if (report.peer) {
    section("Peer " + report.peer->host, Overview(*report.peer));
    section("Left out on the peer", Rejected(*report.peer));
  }
  section("Rails", RailsOf(report));
  return text + Conclusion(report, palette);
}

}  // namespace weft::doctor
