#include "cli/status/report.h"

#include <algorithm>

namespace weft::status {

Report::Report(Job read, double least, const std::vector<std::string>& ranks)
    : job(std::move(read)), least_wait(least), graph(job, least), findings(Diagnose(job, graph)) {
  for (size_t i = 0; i < job.processes().size(); ++i) {
    if (ranks.empty() || std::ranges::count(ranks, job.processes()[i].rank) != 0)
      shown.push_back(i);
  }
}

std::string_view NameOf(Job::State state) {
  if (state == Job::State::kRunning) return "running";
  return state == Job::State::kSilent ? "silent" : "ended";
}

void Rates::Update(const Job& job) {
  absl::flat_hash_map<std::string, Reading> readings;
  for (const Process& process : job.processes()) {
    const Counters total = process.Total();
    Reading now{process.written, static_cast<double>(total.sent_bytes),
                static_cast<double>(total.received_bytes)};
    if (job.StateOf(process) != Job::State::kRunning) {
      now.rate = {0, 0};
    } else if (const auto found = readings_.find(process.id); found != readings_.end()) {
      const Reading& before = found->second;
      const double seconds = now.written - before.written;
      now.rate = seconds <= 0 ? before.rate
                              : Rate{(now.sent - before.sent) / seconds,
                                     (now.received - before.received) / seconds};
    }
    readings[process.id] = now;
  }
  readings_ = std::move(readings);
}

std::optional<Rates::Rate> Rates::Of(const Process& process) const {
  const auto found = readings_.find(process.id);
  return found == readings_.end() ? std::nullopt : found->second.rate;
}

}  // namespace weft::status
