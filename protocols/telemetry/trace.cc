#include "protocols/telemetry/trace.h"

#include "absl/strings/str_cat.h"

namespace weft::telemetry {
namespace {

std::string_view VerbFor(Passage::Kind kind) {
  constexpr std::array kVerbs = {"send to ",  "receive from ", "put to ",
                                 "get from ", "atomic at ",    "retry to "};
  return kVerbs[static_cast<size_t>(kind)];
}

// A viewer shows each device as a process, in which spans of one name share a track.
class Timeline {
 public:
  explicit Timeline(Moment now) : now_(now) {}

  void BeginDevice(std::string_view title) {
    ++device_;
    Add("process_name", R"("ph":"M")", now_.steady, absl::StrCat(R"("name":)", Quoted(title)));
  }
  void Mark(std::string_view name, Instant at, std::string_view arguments) {
    Add(name, R"("ph":"i","s":"p")", at, arguments);
  }
  // Spans may overlap, which the format allows only for async events.
  void Span(std::string_view name, Instant start, Instant end, std::string_view arguments) {
    const std::string id = absl::StrCat(R"("id2":{"local":")", ++spans_, R"("})");
    Add(name, absl::StrCat(R"("ph":"b",)", id), start, arguments);
    Add(name, absl::StrCat(R"("ph":"e",)", id), end, "");
  }
  std::string Finish() const {
    return absl::StrCat(R"({"displayTimeUnit":"ns","traceEvents":[)", events_, "\n]}\n");
  }

 private:
  void Add(std::string_view name, std::string_view phase, Instant at, std::string_view arguments) {
    const std::chrono::nanoseconds time = now_.wall.time_since_epoch() - (now_.steady - at);
    const int64_t count = std::max<int64_t>(time.count(), 0);
    absl::StrAppend(&events_, events_.empty() ? "\n" : ",\n", R"({"name":)", Quoted(name),
                    R"(,"cat":"weft",)", phase, R"(,"pid":)", device_, R"(,"tid":)", device_,
                    R"(,"ts":)", count / 1000, ".", absl::Dec(count % 1000, absl::kZeroPad3),
                    R"(,"args":{)", arguments, "}}");
  }

  const Moment now_;
  std::string events_;
  int device_ = 0;
  uint64_t spans_ = 0;
};

void ShowEvents(Timeline& timeline, const Recorder::Events& events) {
  for (const Passage& passage : events.passages) {
    const std::string name = absl::StrCat(VerbFor(passage.kind), passage.peer.data());
    const std::string size = absl::StrCat(R"("bytes":)", passage.size);
    if (passage.kind == Passage::Kind::kRetry) {
      timeline.Mark(name, passage.end, size);
    } else {
      timeline.Span(name, passage.start, passage.end, size);
    }
  }
  for (const Incident& incident : events.incidents) {
    timeline.Mark(incident.what, incident.at,
                  absl::StrCat(R"("peer":)", Quoted(incident.peer), R"(,"detail":)",
                               Quoted(incident.detail)));
  }
}

void ShowWaits(Timeline& timeline, std::string_view peer, const Backlogs& backlogs, Instant now) {
  for (const Awaits awaits : kAllAwaits) {
    const Backlog& backlog = backlogs[awaits];
    if (backlog.requests == 0) continue;
    timeline.Span(absl::StrCat("awaits ", NameOf(awaits), ": ", peer), now - backlog.oldest, now,
                  absl::StrCat(R"("requests":)", backlog.requests));
  }
}

}  // namespace

std::string AsTrace(const Identity& identity, Moment now,
                    const std::map<std::string, Recorder::Events>& devices,
                    const Statement& statement) {
  Timeline timeline(now);
  for (const auto& [name, events] : devices) {
    timeline.BeginDevice(absl::StrCat(name, " on ", identity.host, " (process ", identity.pid,
                                      identity.rank.empty() ? "" : ", rank ", identity.rank, ")"));
    ShowEvents(timeline, events);
    timeline.Mark("trace written", now.steady, "");
    const auto device = statement.devices.find(name);
    if (device == statement.devices.end()) continue;
    for (const auto& [alias, peer] : device->second.peers) {
      const auto& [host, process] = peer.name;
      ShowWaits(timeline, process != 0 ? absl::StrCat(host, " (process ", process, ")") : host,
                peer.backlogs, now.steady);
    }
    ShowWaits(timeline, "other peers", device->second.others.backlogs, now.steady);
  }
  return timeline.Finish();
}

}  // namespace weft::telemetry
