#include "cli/perf/perf.h"

#include <cstdlib>
#include <deque>
#include <map>

#include "cli/driver/child.h"
#include "cli/perf/onesided.h"
#include "cli/perf/overhead.h"
#include "cli/perf/runner.h"
#include "cli/perf/traffic.h"
#include "cli/terminal/progress.h"

namespace weft::perf {
namespace {

using driver::Child;
using driver::Line;

// Distinguishes a client from a stray connection.
constexpr std::string_view kFirstWords = "weft perf";

// A workload with more buffer memory than this runs in a single time slice, so that the buffers of
// all candidates are never allocated at once.
constexpr uint64_t kMostBytesWhileStopped = uint64_t{256} << 20;

struct Greeting {
  // Change this whenever the messages between client and server change.
  uint32_t dialect = 0x77667003;
  uint32_t contenders = 0;
};

// Tells the server to run one time slice of a candidate, starting the workload if necessary.
struct Job {
  static constexpr uint64_t kNoMore = UINT64_MAX;

  uint64_t contender;
  Workload workload;
};

absl::Status Greet(const Options& options, Line& line) {
  const Greeting ours{.contenders = static_cast<uint32_t>(options.contenders.size())};
  WEFT_RETURN_IF_ERROR(line.Write(ours));
  WEFT_ASSIGN_OR_RETURN(const auto theirs, line.Read<Greeting>());
  if (theirs.dialect != ours.dialect) {
    return absl::FailedPreconditionError("the other side is not this release of weft perf");
  }
  if (theirs.contenders != ours.contenders) {
    return absl::FailedPreconditionError(absl::StrCat("this side has ", ours.contenders,
                                                      " plugins and the other ", theirs.contenders,
                                                      "; give both the same --plugin options"));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> RunWorkload(Side& side, const Workload& workload) {
  switch (workload.kind) {
    case Workload::Kind::kLatency:
      return MeasureLatency(side, workload);
    case Workload::Kind::kStream:
      return MeasureStream(side, workload);
    case Workload::Kind::kLoop:
      return MeasureLoop(side, workload);
    case Workload::Kind::kRegister:
      return MeasureRegistration(side, workload);
    case Workload::Kind::kSetup:
      return MeasureSetup(side, workload);
    case Workload::Kind::kMemory:
      return MeasureMemory(side, workload);
    default:
      return absl::InvalidArgumentError("the workload is not one for a plugin");
  }
}

std::vector<std::string> LabelsFor(const Options& options, const Workload& workload) {
  if (IsOneSided(workload)) return {kOneSidedContenders.begin(), kOneSidedContenders.end()};
  std::vector<std::string> labels;
  labels.reserve(options.contenders.size());
  for (const Contender& contender : options.contenders) labels.push_back(contender.label);
  return labels;
}

absl::StatusOr<double> RunInThisProcess(const Options& options, const Job& job, Line& line,
                                        bool client, const Runner::GiveWay& give_way) {
  Effort effort = options.effort;
  effort.give_way = [&]() -> absl::Status {
    if (BytesInFlight(job.workload) > kMostBytesWhileStopped) return absl::OkStatus();
    // Waits for the peer before yielding, as it may still need this process's threads to progress.
    WEFT_RETURN_IF_ERROR(line.Meet());
    return give_way();
  };
  if (IsOneSided(job.workload)) {
    return MeasureOneSided(job.workload, job.contender, options.devices, line, client, effort);
  }
  const Contender& contender = options.contenders[job.contender];
  for (const auto& [name, value] : contender.variables) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far.
    setenv(name.c_str(), value.c_str(), 1);
  }
  WEFT_ASSIGN_OR_RETURN(const auto rank, driver::Rank::Start(contender.path, options.devices));
  WEFT_ASSIGN_OR_RETURN(const auto side, Side::Join(*rank, line, client, effort));
  WEFT_ASSIGN_OR_RETURN(const double figure, RunWorkload(*side, job.workload));
  WEFT_RETURN_IF_ERROR(line.Meet());
  return figure;
}

// One side's runner processes, by candidate index.
class Field {
 public:
  Field(const Options& options, Line& line, bool client)
      : options_(options), line_(line), client_(client) {}

  // Returns the result if this was the candidate's last time slice.
  absl::StatusOr<std::optional<double>> Run(const Job& job) {
    if (!runners_.contains(job.contender)) {
      const auto body = [&](const Runner::GiveWay& give_way) {
        return RunInThisProcess(options_, job, line_, client_, give_way);
      };
      WEFT_ASSIGN_OR_RETURN(Runner runner, Runner::Start(body, options_.time_limit));
      runners_.emplace(job.contender, std::move(runner));
    }
    const auto figure = runners_.at(job.contender).TakeTurn(line_);
    if (!figure.ok()) {
      if (client_ && absl::IsAborted(figure.status())) AwaitExplanationFrom(line_);
      const std::string label = LabelsFor(options_, job.workload)[job.contender];
      return Annotate(absl::StrCat(NameOf(job.workload), " on ", label), figure.status());
    }
    if (figure->has_value()) runners_.erase(job.contender);
    return *figure;
  }

 private:
  const Options& options_;
  Line& line_;
  const bool client_;
  std::map<uint64_t, Runner> runners_;
};

absl::Status Follow(const Options& options, Line line) {
  WEFT_RETURN_IF_ERROR(Greet(options, line));
  Field field(options, line, false);
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const Job job, line.Read<Job>());
    if (job.contender == Job::kNoMore) return line.Meet();
    if (job.contender >= LabelsFor(options, job.workload).size()) {
      return absl::OutOfRangeError("the client asked for a plugin that is not in the list");
    }
    WEFT_RETURN_IF_ERROR(Validate(job.workload));
    WEFT_RETURN_IF_ERROR(field.Run(job).status());
  }
}

absl::Status LeadRound(const Options& options, Line& line, size_t round, Report::Row& row) {
  // Rotates the order each round, so that no plugin always goes first.
  std::deque<size_t> queue;
  for (size_t i = 0; i < row.labels.size(); ++i) queue.push_back((round + i) % row.labels.size());
  for (Field field(options, line, true); !queue.empty(); queue.pop_front()) {
    const Job job{queue.front(), row.workload};
    WEFT_RETURN_IF_ERROR(line.Write(job));
    WEFT_ASSIGN_OR_RETURN(const std::optional<double> figure, field.Run(job));
    figure ? row.samples[job.contender].push_back(*figure) : queue.push_back(job.contender);
  }
  return absl::OkStatus();
}

absl::StatusOr<Report> Lead(const Options& options, Line line) {
  WEFT_RETURN_IF_ERROR(Greet(options, line));
  Report report;
  for (const Workload& workload : options.workloads) {
    Report::Row& row =
        report.rows.emplace_back(Report::Row{workload, LabelsFor(options, workload)});
    row.samples.resize(row.labels.size());
  }
  terminal::Progress progress(options.rounds * report.rows.size());
  for (size_t round = 0; round < options.rounds; ++round) {
    for (Report::Row& row : report.rows) {
      progress.Step(absl::StrCat("round ", round + 1, ": ", NameOf(row.workload)));
      WEFT_RETURN_IF_ERROR(LeadRound(options, line, round, row));
    }
  }
  WEFT_RETURN_IF_ERROR(line.Write(Job{Job::kNoMore, {}}));
  WEFT_RETURN_IF_ERROR(line.Meet());
  return report;
}

}  // namespace

absl::StatusOr<Report> Measure(const Options& options, const std::string& peer) {
  if (!peer.empty()) {
    WEFT_ASSIGN_OR_RETURN(Line line, Line::Dial(peer, options.time_limit));
    WEFT_RETURN_IF_ERROR(line.WriteText(kFirstWords));
    return Lead(options, std::move(line));
  }
  driver::DefaultToLoopback();
  WEFT_ASSIGN_OR_RETURN(auto ends, Line::Pair(options.time_limit));
  // Each process closes the other's socket, so that it sees end-of-file when the other exits.
  const auto keep = [&ends](Line& own) {
    Line kept = std::move(own);
    const auto closed = std::move(ends);
    return kept;
  };
  WEFT_ASSIGN_OR_RETURN(Child server,
                        Child::Fork([&] { return Follow(options, keep(ends.second)); }));
  WEFT_ASSIGN_OR_RETURN(Report report, Lead(options, keep(ends.first)));
  WEFT_RETURN_IF_ERROR(server.Await(options.time_limit));
  return report;
}

absl::Status Serve(const Options& options, const std::string& address) {
  const auto is_client = [](Line& caller) {
    return caller.ReadText(Line::kTimeToGreet).value_or("") == kFirstWords;
  };
  WEFT_ASSIGN_OR_RETURN(Line line, Line::AcceptOne(address, options.time_limit, is_client));
  return Follow(options, std::move(line));
}

}  // namespace weft::perf
