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

constexpr Duration kNap = std::chrono::milliseconds(50);

struct Trace {
  // Returns the minimum time if the file does not exist.
  fs::file_time_type Written() const {
    std::error_code ignored;
    return fs::last_write_time(path, ignored);
  }

  const Process* process;
  fs::path path;
  fs::file_time_type written_before{};
};

// Replaces the file each time, as its mtime alone may be too coarse to tell two requests apart.
absl::Status Request(const fs::path& folder) {
  const fs::path draft = folder / absl::StrCat(".trace.request.", RandomWord(), ".tmp");
  const fs::path request = folder / "trace.request";
  // World-readable, since the job may run as another user.
  if (std::ofstream(draft) && chmod(draft.c_str(), 0644) == 0 &&
      std::rename(draft.c_str(), request.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  std::remove(draft.c_str());
  return absl::UnavailableError(
      absl::ErrnoToStatus(error, absl::StrCat("cannot write ", request.string())).message());
}

bool Await(const Trace& trace, Instant asked) {
  while (trace.Written() == trace.written_before) {
    const double waited = std::chrono::duration<double>(Clock::now() - asked).count();
    if (trace.process->OverdueAt(trace.process->written + waited)) return false;
    std::this_thread::sleep_for(kNap);
  }
  return true;
}

}  // namespace

absl::Status CollectTraces(const Options& options, std::ostream& out) {
  const fs::path folder = options.folder;
  WEFT_ASSIGN_OR_RETURN(const Job job, Job::Read(folder));
  std::vector<Trace> traces;
  for (const Process& process : job.processes()) {
    if (job.StateOf(process) != Job::State::kRunning) continue;
    Trace& trace = traces.emplace_back(&process, folder / (process.id + ".request.trace.json"));
    trace.written_before = trace.Written();
  }
  if (traces.empty()) {
    return absl::NotFoundError(absl::StrCat("no process in ", options.folder, " is running"));
  }
  WEFT_RETURN_IF_ERROR(Request(folder));

  const Instant asked = Clock::now();
  std::vector<std::string> written;
  std::vector<std::string> missing;
  terminal::Progress progress(traces.size());
  for (const Trace& trace : traces) {
    progress.Step(absl::StrCat("waiting for ", NameOf(*trace.process)));
    Await(trace, asked) ? written.push_back(trace.path) : missing.push_back(NameOf(*trace.process));
  }
  progress.Wipe();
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
