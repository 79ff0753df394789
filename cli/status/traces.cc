#include "cli/status/traces.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <thread>

#include "cli/status/job.h"
#include "cli/terminal/json.h"
#include "cli/terminal/progress.h"
#include "core/log.h"
#include "core/random.h"
#include "core/status.h"

namespace weft::status {
namespace {

namespace fs = std::filesystem;

constexpr Duration kPollInterval = std::chrono::milliseconds(50);

struct Trace {
  // Returns the minimum time if the file does not exist.
  fs::file_time_type ModifiedTime() const {
    std::error_code ignored;
    return fs::last_write_time(path, ignored);
  }

  const Process* process;
  fs::path path;
  fs::file_time_type previous_modified_time{};
};

// Replaces the file each time, as its mtime alone may be too coarse to tell two requests apart.
absl::Status WriteTraceRequest(const fs::path& directory) {
  const fs::path temp = directory / absl::StrCat(".trace.request.", RandomU64(), ".tmp");
  const fs::path request = directory / "trace.request";
  // World-readable, since the job may run as another user.
  if (std::ofstream(temp) && chmod(temp.c_str(), 0644) == 0 &&
      std::rename(temp.c_str(), request.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  std::remove(temp.c_str());
  return absl::UnavailableError(
      absl::ErrnoToStatus(error, absl::StrCat("cannot write ", request.string())).message());
}

bool AwaitTrace(const Trace& trace, Instant request_time) {
  while (trace.ModifiedTime() == trace.previous_modified_time) {
    const double waited = std::chrono::duration<double>(Clock::now() - request_time).count();
    if (trace.process->IsOverdueAt(trace.process->write_time + waited)) return false;
    std::this_thread::sleep_for(kPollInterval);
  }
  return true;
}

}  // namespace

absl::Status CollectTraces(const Options& options, std::ostream& out) {
  const fs::path directory = options.directory;
  WEFT_ASSIGN_OR_RETURN(const Job job, Job::Read(directory));
  std::vector<Trace> traces;
  for (const Process& process : job.processes()) {
    if (job.StateOf(process) != Job::State::kRunning) continue;
    Trace& trace = traces.emplace_back(&process, directory / (process.id + ".request.trace.json"));
    trace.previous_modified_time = trace.ModifiedTime();
  }
  if (traces.empty()) {
    return absl::NotFoundError(absl::StrCat("no process in ", options.directory, " is running"));
  }
  WEFT_RETURN_IF_ERROR(WriteTraceRequest(directory));

  const Instant request_time = Clock::now();
  std::vector<std::string> written;
  std::vector<std::string> missing;
  terminal::Progress progress(traces.size());
  for (const Trace& trace : traces) {
    progress.Step(absl::StrCat("waiting for ", NameOf(*trace.process)));
    AwaitTrace(trace, request_time) ? written.push_back(trace.path)
                                    : missing.push_back(NameOf(*trace.process));
  }
  progress.Clear();
  if (options.json) {
    out << terminal::Json::Object({{"traces", written}, {"missing", missing}}).Text();
  } else {
    for (const std::string& path : written) out << Printable(path) << "\n";
  }
  if (missing.empty()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(missing.size(), " of ", traces.size(),
                                                  " processes wrote no trace, such as ",
                                                  missing.front()));
}

}  // namespace weft::status
