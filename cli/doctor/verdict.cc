#include "cli/doctor/verdict.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "cli/terminal/table.h"

namespace weft::doctor {
namespace {

// A rail's latency is reported if it exceeds the other rails' by both this factor and this margin.
constexpr int kLateFactor = 4;
constexpr Duration kLateMargin = std::chrono::microseconds(50);

constexpr const char* kIfUnwanted =
    "; a tcp interface that is not for jobs belongs in WEFT_EXCLUDE_TCP_IF";

struct Diagnosis {
  std::string_view verdict;
  std::string_view text;
  std::string_view fix;
};

const Diagnosis& DiagnosisOf(Reading::Outcome outcome) {
  // Indexed by RailResult::Outcome.
  static constexpr auto kDiagnoses = std::to_array<Diagnosis>({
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
template <typename Figure, typename Better>
std::optional<Figure> StandardFor(const RailReport& rail, std::span<const RailReport> rails,
                                  Figure (RailReport::*figure)() const, Better better) {
  std::vector<Figure> figures;
  for (const RailReport& other : rails) {
    if (&other != &rail && other.works()) figures.push_back((other.*figure)());
  }
  if (figures.empty()) return std::nullopt;
  std::ranges::sort(figures, better);
  return figures[(figures.size() - 1) / 4];
}

uint64_t StandardBandwidth(const RailReport& rail, std::span<const RailReport> rails) {
  return StandardFor(rail, rails, &RailReport::bytes_per_second, std::greater()).value_or(0);
}

std::string Gigabits(uint64_t bytes_per_second) {
  return terminal::ThreeDigits(static_cast<double>(bytes_per_second) * 8e-9) + " Gbit/s";
}

std::string Microseconds(Duration time) {
  return terminal::ThreeDigits(std::chrono::duration<double, std::micro>(time).count()) + " us";
}

std::string NameOf(const RailReport& rail) {
  return absl::StrCat("the rail from ", rail.nic.name, " to the peer's ", rail.peer_nic.name);
}

Finding FailureOf(const RailReport& rail) {
  const Reading& worse = rail.worse();
  const Diagnosis& diagnosis = DiagnosisOf(worse.outcome);
  const bool maybe_unwanted = worse.outcome == Reading::Outcome::kDead && !rail.nic.subnet.empty();
  return {Finding::Severity::kProblem,
          absl::StrCat(NameOf(rail), " ", diagnosis.text, ": ",
                       &worse == &rail.there ? "on the peer, " : "", worse.detail),
          absl::StrCat(diagnosis.fix, maybe_unwanted ? kIfUnwanted : "")};
}

Finding SlownessOf(const RailReport& rail, uint64_t standard) {
  return {Finding::Severity::kProblem,
          absl::StrCat(NameOf(rail), " is slow: it sends ", Gigabits(rail.here.bytes_per_second),
                       " and receives ", Gigabits(rail.there.bytes_per_second),
                       ", where its siblings reach ", Gigabits(standard)),
          absl::StrCat("check the speed of its link and of its PCI slot (lspci -vv) at both ends, "
                       "and the ports' error counters",
                       rail.nic.subnet.empty() ? "" : kIfUnwanted)};
}

}  // namespace

void MarkSlowRails(std::span<RailReport> rails, uint32_t least_percent) {
  for (RailReport& rail : rails) {
    rail.slow = rail.works() &&
                rail.bytes_per_second() * 100 < StandardBandwidth(rail, rails) * least_percent;
  }
}

bool Supersedes(const RailReport& second, const RailReport& first) {
  return !second.works() || second.bytes_per_second() > first.bytes_per_second();
}

Findings FindingsOn(std::span<const RailReport> rails) {
  Findings findings;
  for (const RailReport& rail : rails) {
    const auto usual = StandardFor(rail, rails, &RailReport::latency, std::less());
    if (!rail.works()) {
      findings.push_back(FailureOf(rail));
    } else if (rail.slow) {
      findings.push_back(SlownessOf(rail, StandardBandwidth(rail, rails)));
    } else if (usual && rail.latency() / kLateFactor > *usual &&
               rail.latency() - *usual > kLateMargin) {
      findings.push_back(
          {Finding::Severity::kAdvice,
           absl::StrCat(NameOf(rail), " has a latency of ", Microseconds(rail.latency()),
                        ", where its siblings have ", Microseconds(*usual)),
           "check its route, its interrupt coalescing, and the hosts' load"});
    } else if (const std::string& warning = std::max(rail.here.detail, rail.there.detail);
               !warning.empty()) {
      findings.push_back({Finding::Severity::kAdvice,
                          absl::StrCat(NameOf(rail), " works, but Weft warned: ", warning),
                          "test it again, with a longer --time"});
    }
  }
  return findings;
}

std::string_view VerdictOn(const RailReport& rail) {
  return rail.slow ? "slow" : DiagnosisOf(rail.worse().outcome).verdict;
}

}  // namespace weft::doctor
