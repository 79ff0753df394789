#include "cli/doctor/visit.h"

#include "cli/doctor/matching.h"
#include "cli/doctor/packing.h"
#include "cli/doctor/rail_tester.h"
#include "cli/doctor/verdict.h"
#include "cli/terminal/progress.h"

namespace weft::doctor {
namespace {

using driver::Line;

// Each side derives the order of the rail tests by itself. Increment the number with any change to
// that order or to the messages.
constexpr std::string_view kGreeting = "weft doctor, dialogue 1";
constexpr std::string_view kAnyGreeting = "weft doctor, ";

absl::Status CheckGreeting(std::string_view greeting) {
  if (greeting == kGreeting) return absl::OkStatus();
  return absl::FailedPreconditionError(
      greeting.starts_with(kAnyGreeting)
          ? "the peer's doctor is of a release that tests differently; give every node the same"
          : "what answers there is not weft doctor");
}

absl::StatusOr<Line> Answer(const Options& options) {
  terminal::Progress progress(1);
  progress.Step(absl::StrCat("waiting on ", options.listen));
  std::string greeting;
  WEFT_ASSIGN_OR_RETURN(Line line, Line::AcceptOne(options.listen, options.wait, [&](Line& caller) {
                          greeting = caller.ReadText(Line::kTimeToGreet).value_or("");
                          return greeting.starts_with(kAnyGreeting) &&
                                 caller.WriteText(kGreeting).ok();
                        }));
  WEFT_RETURN_IF_ERROR(CheckGreeting(greeting));
  return line;
}

absl::StatusOr<Line> Call(const Options& options) {
  terminal::Progress progress(1);
  progress.Step(absl::StrCat("calling ", options.peer));
  WEFT_ASSIGN_OR_RETURN(Line line, Line::Dial(options.peer, options.wait, options.wait));
  WEFT_RETURN_IF_ERROR(line.WriteText(kGreeting));
  WEFT_ASSIGN_OR_RETURN(const std::string greeting, line.ReadText(options.terms.timeout));
  WEFT_RETURN_IF_ERROR(CheckGreeting(greeting));
  return line;
}

absl::StatusOr<Terms> AgreeOnTerms(Line& line, bool calls, const Terms& own) {
  if (calls) {
    WEFT_RETURN_IF_ERROR(line.WriteText(Pack(own)));
    return own;
  }
  WEFT_ASSIGN_OR_RETURN(const Terms terms, Unpack<Terms>(line.ReadText(own.timeout)));
  if (!CheckTerms(terms).ok()) return absl::DataLossError("the caller's terms are out of range");
  return terms;
}

// The client writes first, since two large writes at once could deadlock.
absl::StatusOr<Checkup> SwapCheckups(Line& line, bool calls, Checkup own, Duration limit) {
  own.settings.clear();
  if (calls) WEFT_RETURN_IF_ERROR(line.WriteText(Pack(own)));
  WEFT_ASSIGN_OR_RETURN(Checkup theirs, Unpack<Checkup>(line.ReadText(limit)));
  if (!calls) WEFT_RETURN_IF_ERROR(line.WriteText(Pack(own)));
  return theirs;
}

absl::Status TestRails(Line& line, bool calls, const Terms& terms, std::span<const KeptNic> ours,
                       std::span<const KeptNic> theirs, std::vector<RailReport>& rails) {
  RailTester tester(line, calls, terms);
  const std::vector<NicPair> pairs = calls ? PairUp(ours, theirs) : PairUp(theirs, ours);
  {
    terminal::Progress progress(pairs.size());
    for (const auto [callers, listeners] : pairs) {
      const KeptNic& nic = ours[calls ? callers : listeners];
      progress.Step(absl::StrCat("testing ", nic.name));
      WEFT_ASSIGN_OR_RETURN(RailReport rail, tester.Test(nic, theirs[calls ? listeners : callers]));
      rails.push_back(std::move(rail));
    }
  }
  // Retests slow rails, so that a load spike on either host does not take a node out of service.
  MarkSlowRails(rails, terms.least_percent);
  terminal::Progress progress(
      static_cast<size_t>(std::ranges::count(rails, true, &RailReport::slow)));
  for (RailReport& rail : rails) {
    if (!rail.slow) continue;
    progress.Step(absl::StrCat("testing ", rail.nic.name, " again, as it was slow"));
    WEFT_ASSIGN_OR_RETURN(RailReport second, tester.Test(rail.nic, rail.peer_nic));
    if (Supersedes(second, rail)) rail = std::move(second);
  }
  MarkSlowRails(rails, terms.least_percent);
  return absl::OkStatus();
}

void Add(const Findings& findings, Finding::Place place, Report& report) {
  for (const Finding& finding : findings) report.findings.emplace_back(finding).place = place;
}

}  // namespace

absl::Status Visit(const Options& options, Report& report) {
  const bool calls = options.listen.empty();
  WEFT_ASSIGN_OR_RETURN(Line line, calls ? Call(options) : Answer(options));
  WEFT_ASSIGN_OR_RETURN(const Terms terms, AgreeOnTerms(line, calls, options.terms));
  WEFT_ASSIGN_OR_RETURN(const Checkup peer, SwapCheckups(line, calls, report.node, terms.timeout));
  report.peer = peer;
  Add(peer.findings, Finding::Place::kPeer, report);
  Add(Differences(report.node, peer), Finding::Place::kBetween, report);
  if (!CanTalk(report.node, peer)) return absl::OkStatus();
  absl::Status tested = TestRails(line, calls, terms, report.node.nics, peer.nics, report.rails);
  Add(FindingsOn(report.rails), Finding::Place::kBetween, report);
  return tested;
}

}  // namespace weft::doctor
