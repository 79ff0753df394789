#include "cli/doctor/diagnosis.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "cli/terminal/table.h"

namespace weft::doctor {
namespace {

// A rail's latency is reported if it exceeds the other rails' by both this factor and this margin.
constexpr int kHighLatencyFactor = 4;
constexpr Duration kHighLatencyMargin = std::chrono::microseconds(50);

constexpr const char* kExcludeHint =
    "; a tcp interface that is not for jobs belongs in WEFT_EXCLUDE_TCP_IF";

struct OutcomeText {
  std::string_view verdict;
  std::string_view text;
  std::string_view fix;
};

const OutcomeText& TextOf(RailResult::Outcome outcome) {
  // Indexed by RailResult::Outcome.
  static constexpr auto kDiagnoses = std::to_array<OutcomeText>({
      {"ok"},
      {"dead", "is dead",
       "check its cables, switch ports, routes and firewall or security group; a run against a "
       "third host tells which end is at fault"},
      {"broken", "connects, and then fails",
       "check that the MTU is the same all along its path, and the ports' error counters"},
      {"hung", "hangs",
       "look for the NIC in dmesg; for a rail that is merely slow, raise --timeout"},
      {"cannot_open", "cannot be opened",
       "check the NIC's link and driver (dmesg), and the limit on locked memory"},
      {"crashed", "crashes its test", "look for the NIC in dmesg, and try another libfabric"},
      {"wrong_data", "delivers wrong data",
       "run no job on it; a run against a third host tells which NIC or cable to replace"},
  });
  return kDiagnoses[std::min(static_cast<size_t>(outcome), kDiagnoses.size() - 1)];
}

// Returns the value a quarter of the way from best to worst among the other working rails, so that
// neither one fast outlier nor a slow majority sets the reference.
template <typename Value, typename Better>
std::optional<Value> ReferenceValue(const RailReport& rail, std::span<const RailReport> rails,
                                    Value (RailReport::*getter)() const, Better better) {
  std::vector<Value> values;
  for (const RailReport& other : rails) {
    if (&other != &rail && other.ok()) values.push_back((other.*getter)());
  }
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values, better);
  return values[(values.size() - 1) / 4];
}

uint64_t ReferenceBandwidth(const RailReport& rail, std::span<const RailReport> rails) {
  return ReferenceValue(rail, rails, &RailReport::bytes_per_second, std::greater()).value_or(0);
}

std::string Gigabits(uint64_t bytes_per_second) {
  return terminal::FormatThreeDigits(static_cast<double>(bytes_per_second) * 8e-9) + " Gbit/s";
}

std::string Microseconds(Duration time) {
  return terminal::FormatThreeDigits(std::chrono::duration<double, std::micro>(time).count()) +
         " us";
}

std::string NameOf(const RailReport& rail) {
  return absl::StrCat("the rail from ", rail.nic.name, " to the peer's ", rail.peer_nic.name);
}

Finding FailedRailFinding(const RailReport& rail) {
  const RailResult& worse = rail.worse_result();
  const OutcomeText& wording = TextOf(worse.outcome);
  const bool maybe_unwanted =
      worse.outcome == RailResult::Outcome::kDead && !rail.nic.subnet.empty();
  return {Finding::Severity::kProblem,
          absl::StrCat(NameOf(rail), " ", wording.text, ": ",
                       &worse == &rail.remote ? "on the peer, " : "", worse.detail),
          absl::StrCat(wording.fix, maybe_unwanted ? kExcludeHint : "")};
}

Finding SlowRailFinding(const RailReport& rail, uint64_t reference) {
  return {Finding::Severity::kProblem,
          absl::StrCat(NameOf(rail), " is slow: it sends ", Gigabits(rail.local.bytes_per_second),
                       " and receives ", Gigabits(rail.remote.bytes_per_second),
                       ", where its siblings reach ", Gigabits(reference)),
          absl::StrCat("check the speed of its link and of its PCI slot (lspci -vv) at both ends, "
                       "and the ports' error counters",
                       rail.nic.subnet.empty() ? "" : kExcludeHint)};
}

}  // namespace

void MarkSlowRails(std::span<RailReport> rails, uint32_t slow_below_percent) {
  for (RailReport& rail : rails) {
    rail.slow = rail.ok() && rail.bytes_per_second() * 100 <
                                 ReferenceBandwidth(rail, rails) * slow_below_percent;
  }
}

bool Supersedes(const RailReport& second, const RailReport& first) {
  return !second.ok() || second.bytes_per_second() > first.bytes_per_second();
}

Findings RailFindings(std::span<const RailReport> rails) {
  Findings findings;
  for (const RailReport& rail : rails) {
    const auto reference_latency = ReferenceValue(rail, rails, &RailReport::latency, std::less());
    if (!rail.ok()) {
      findings.push_back(FailedRailFinding(rail));
    } else if (rail.slow) {
      findings.push_back(SlowRailFinding(rail, ReferenceBandwidth(rail, rails)));
    } else if (reference_latency && rail.latency() / kHighLatencyFactor > *reference_latency &&
               rail.latency() - *reference_latency > kHighLatencyMargin) {
      findings.push_back(
          {Finding::Severity::kAdvice,
           absl::StrCat(NameOf(rail), " has a latency of ", Microseconds(rail.latency()),
                        ", where its siblings have ", Microseconds(*reference_latency)),
           "check its route, its interrupt coalescing, and the hosts' load"});
    } else if (const std::string& warning = std::max(rail.local.detail, rail.remote.detail);
               !warning.empty()) {
      findings.push_back({Finding::Severity::kAdvice,
                          absl::StrCat(NameOf(rail), " works, but Weft warned: ", warning),
                          "test it again, with a longer --time"});
    }
  }
  return findings;
}

std::string_view VerdictOf(const RailReport& rail) {
  return rail.slow ? "slow" : TextOf(rail.worse_result().outcome).verdict;
}

}  // namespace weft::doctor
