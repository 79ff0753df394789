#include "cli/perf/perf.h"

#include <cstdlib>
#include <deque>
#include <map>

#include "cli/driver/child_process.h"
#include "cli/perf/onesided.h"
#include "cli/perf/overhead.h"
#include "cli/perf/runner.h"
#include "cli/perf/traffic.h"
#include "cli/terminal/progress.h"

namespace weft::perf {
namespace {

using driver::BootstrapSocket;
using driver::ChildProcess;

// Distinguishes a client from a stray connection.
constexpr std::string_view kClientHello = "weft perf";

// A workload with more buffer memory than this runs in a single time slice, so that the buffers of
// all candidates are never allocated at once.
constexpr uint64_t kMaxBytesWhileStopped = uint64_t{256} << 20;

struct SessionHeader {
  // Change this whenever the messages between client and server change.
  uint32_t version = 0x77667003;
  uint32_t candidates = 0;
};

// Tells the server to run one time slice of a candidate, starting the workload if necessary.
struct TimeSlice {
  static constexpr uint64_t kNoMore = UINT64_MAX;

  uint64_t candidate;
  Workload workload;
};

absl::Status ExchangeHeaders(const Options& options, BootstrapSocket& bootstrap) {
  const SessionHeader ours{.candidates = static_cast<uint32_t>(options.candidates.size())};
  WEFT_RETURN_IF_ERROR(bootstrap.Write(ours));
  WEFT_ASSIGN_OR_RETURN(const auto theirs, bootstrap.Read<SessionHeader>());
  if (theirs.version != ours.version) {
    return absl::FailedPreconditionError("the other side is not this release of weft perf");
  }
  if (theirs.candidates != ours.candidates) {
    return absl::FailedPreconditionError(absl::StrCat("this side has ", ours.candidates,
                                                      " plugins and the other ", theirs.candidates,
                                                      "; give both the same --plugin options"));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> RunWorkload(BenchSide& side, const Workload& workload) {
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
  if (IsOneSided(workload)) return {kOneSidedCandidates.begin(), kOneSidedCandidates.end()};
  std::vector<std::string> labels;
  labels.reserve(options.candidates.size());
  for (const Candidate& candidate : options.candidates) labels.push_back(candidate.label);
  return labels;
}

absl::StatusOr<double> RunInThisProcess(const Options& options, const TimeSlice& slice,
                                        BootstrapSocket& bootstrap, bool client,
                                        const Runner::YieldFunction& yield) {
  RunLength length = options.length;
  length.yield = [&]() -> absl::Status {
    if (BytesInFlight(slice.workload) > kMaxBytesWhileStopped) return absl::OkStatus();
    // Waits for the peer before yielding, as it may still need this process's threads to progress.
    WEFT_RETURN_IF_ERROR(bootstrap.Barrier());
    return yield();
  };
  if (IsOneSided(slice.workload)) {
    return MeasureOneSided(slice.workload, slice.candidate, options.devices, bootstrap, client,
                           length);
  }
  const Candidate& candidate = options.candidates[slice.candidate];
  for (const auto& [name, value] : candidate.variables) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread so far.
    setenv(name.c_str(), value.c_str(), 1);
  }
  WEFT_ASSIGN_OR_RETURN(const auto rank, driver::Rank::Create(candidate.path, options.devices));
  WEFT_ASSIGN_OR_RETURN(const auto side, BenchSide::Create(*rank, bootstrap, client, length));
  WEFT_ASSIGN_OR_RETURN(const double measured, RunWorkload(*side, slice.workload));
  WEFT_RETURN_IF_ERROR(bootstrap.Barrier());
  return measured;
}

// One side's runner processes, by candidate index.
class RunnerSet {
 public:
  RunnerSet(const Options& options, BootstrapSocket& bootstrap, bool client)
      : options_(options), bootstrap_(bootstrap), client_(client) {}

  // Returns the result if this was the candidate's last time slice.
  absl::StatusOr<std::optional<double>> Run(const TimeSlice& slice) {
    if (!runners_.contains(slice.candidate)) {
      const auto body = [&](const Runner::YieldFunction& yield) {
        return RunInThisProcess(options_, slice, bootstrap_, client_, yield);
      };
      WEFT_ASSIGN_OR_RETURN(Runner runner, Runner::Start(body, options_.timeout));
      runners_.emplace(slice.candidate, std::move(runner));
    }
    const auto measured = runners_.at(slice.candidate).RunSlice(bootstrap_);
    if (!measured.ok()) {
      if (client_ && absl::IsAborted(measured.status())) AwaitPeerExit(bootstrap_);
      const std::string label = LabelsFor(options_, slice.workload)[slice.candidate];
      return Annotate(absl::StrCat(NameOf(slice.workload), " on ", label), measured.status());
    }
    if (measured->has_value()) runners_.erase(slice.candidate);
    return *measured;
  }

 private:
  const Options& options_;
  BootstrapSocket& bootstrap_;
  const bool client_;
  std::map<uint64_t, Runner> runners_;
};

absl::Status RunServer(const Options& options, BootstrapSocket bootstrap) {
  WEFT_RETURN_IF_ERROR(ExchangeHeaders(options, bootstrap));
  RunnerSet runners(options, bootstrap, false);
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const TimeSlice slice, bootstrap.Read<TimeSlice>());
    if (slice.candidate == TimeSlice::kNoMore) return bootstrap.Barrier();
    if (slice.candidate >= LabelsFor(options, slice.workload).size()) {
      return absl::OutOfRangeError("the client asked for a plugin that is not in the list");
    }
    WEFT_RETURN_IF_ERROR(Validate(slice.workload));
    WEFT_RETURN_IF_ERROR(runners.Run(slice).status());
  }
}

absl::Status RunClientRound(const Options& options, BootstrapSocket& bootstrap, size_t round,
                            Report::Row& row) {
  // Rotates the order each round, so that no plugin always goes first.
  std::deque<size_t> queue;
  for (size_t i = 0; i < row.labels.size(); ++i) queue.push_back((round + i) % row.labels.size());
  for (RunnerSet runners(options, bootstrap, true); !queue.empty(); queue.pop_front()) {
    const TimeSlice slice{queue.front(), row.workload};
    WEFT_RETURN_IF_ERROR(bootstrap.Write(slice));
    WEFT_ASSIGN_OR_RETURN(const std::optional<double> measured, runners.Run(slice));
    measured ? row.samples[slice.candidate].push_back(*measured) : queue.push_back(slice.candidate);
  }
  return absl::OkStatus();
}

absl::StatusOr<Report> RunClient(const Options& options, BootstrapSocket bootstrap) {
  WEFT_RETURN_IF_ERROR(ExchangeHeaders(options, bootstrap));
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
      WEFT_RETURN_IF_ERROR(RunClientRound(options, bootstrap, round, row));
    }
  }
  WEFT_RETURN_IF_ERROR(bootstrap.Write(TimeSlice{TimeSlice::kNoMore, {}}));
  WEFT_RETURN_IF_ERROR(bootstrap.Barrier());
  return report;
}

}  // namespace

absl::StatusOr<Report> Measure(const Options& options, const std::string& peer) {
  if (!peer.empty()) {
    WEFT_ASSIGN_OR_RETURN(BootstrapSocket bootstrap,
                          BootstrapSocket::Connect(peer, options.timeout));
    WEFT_RETURN_IF_ERROR(bootstrap.WriteText(kClientHello));
    return RunClient(options, std::move(bootstrap));
  }
  driver::DefaultToLoopback();
  WEFT_ASSIGN_OR_RETURN(auto ends, BootstrapSocket::CreatePair(options.timeout));
  // Each process closes the other's socket, so that it sees end-of-file when the other exits.
  const auto keep = [&ends](BootstrapSocket& own) {
    BootstrapSocket kept = std::move(own);
    const auto closed = std::move(ends);
    return kept;
  };
  WEFT_ASSIGN_OR_RETURN(ChildProcess server,
                        ChildProcess::Fork([&] { return RunServer(options, keep(ends.second)); }));
  WEFT_ASSIGN_OR_RETURN(Report report, RunClient(options, keep(ends.first)));
  WEFT_RETURN_IF_ERROR(server.Await(options.timeout));
  return report;
}

absl::Status Serve(const Options& options, const std::string& address) {
  const auto is_client = [](BootstrapSocket& connection) {
    return connection.ReadText(BootstrapSocket::kHelloTimeout).value_or("") == kClientHello;
  };
  WEFT_ASSIGN_OR_RETURN(BootstrapSocket bootstrap,
                        BootstrapSocket::AcceptOne(address, options.timeout, is_client));
  return RunServer(options, std::move(bootstrap));
}

}  // namespace weft::perf
