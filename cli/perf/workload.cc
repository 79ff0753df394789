#include "cli/perf/workload.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/driver/pipe.h"
#include "core/status.h"
#include "core/units.h"

namespace weft::perf {
namespace {

struct Form {
  std::string_view name;
  bool has_size;
  // The count parameter's name in the help. Empty if the workload has no count.
  std::string_view count;
  std::string_view unit;
  std::string_view meaning;
};

// Indexed by Workload::Kind.
constexpr auto kForms = std::to_array<Form>({
    {"latency", true, "", "us", "half a round trip, with receives posted ahead"},
    {"stream", true, "COMMS", "k msg/s", "one way, with 8 messages in flight per comm"},
    {"loop", true, "COMMS", "k msg/s", "the same, from one thread to itself"},
    {"register", false, "REGIONS", "us", "deregister and register one of that many live regions"},
    {"setup", false, "COMMS", "us", "time per comm, when that many are opened at once"},
    {"memory", false, "COMMS", "KiB", "resident memory per idle comm, at the costlier end"},
    {"put", true, "DEPTH", "k op/s", "puts, with that many in flight"},
    {"get", true, "DEPTH", "k op/s", "gets, likewise"},
    {"signal", true, "", "us", "half a round trip of puts with a signal"},
    {"atomic", false, "DEPTH", "k op/s", "64-bit fetch-and-adds on one word"},
    {"message", true, "DEPTH", "k msg/s", "active messages, one way"},
    {"echo", true, "", "us", "half a round trip of active messages"},
});

constexpr uint64_t kLargestMessage = uint64_t{1} << 30;
constexpr uint64_t kMostInFlight = uint64_t{8} << 30;
constexpr uint64_t kLargestCount = 1000000;
// The floor posts one receive per unit of depth, and shm allows few more than this.
constexpr uint64_t kLargestDepth = 512;

const Form& FormOf(const Workload& workload) { return kForms[static_cast<size_t>(workload.kind)]; }

std::string SyntaxOf(const Form& form) {
  return absl::StrCat(form.name, form.has_size ? ":SIZE" : "", form.count.empty() ? "" : ":",
                      form.count);
}

bool CountsBytes(const Workload& workload) {
  return !IsLatency(workload) && workload.size >= 64 << 10;
}

absl::Status ValidateOneSided(const Workload& workload) {
  if (workload.count == 0 || workload.count > kLargestDepth) {
    return absl::InvalidArgumentError(absl::StrCat("the depth must be from 1 to ", kLargestDepth));
  }
  // Each payload starts with an 8-byte sequence number.
  const uint64_t least = FormOf(workload).has_size ? sizeof(uint64_t) : 0;
  const uint64_t most = SendsActiveMessages(workload) ? kLargestActiveMessage : kLargestMessage;
  if (workload.size < least || workload.size > most || BytesInFlight(workload) > kMostInFlight) {
    return absl::InvalidArgumentError(
        absl::StrCat("the size must be from ", FormatSize(least), " to ", FormatSize(most),
                     ", and all in flight at most ", FormatSize(kMostInFlight)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Workload> ParseWorkload(std::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(absl::AsciiStrToLower(Unwrap(text)), ':');
  const auto* form = std::ranges::find(kForms, parts.front(), &Form::name);
  if (form == kForms.end()) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' is no workload; see --help"));
  }
  const bool complete = parts.size() == 1U + form->has_size + !form->count.empty();
  const auto size = complete && form->has_size ? ParseSize(parts[1]) : uint64_t{0};
  const auto count = complete && !form->count.empty() ? ParseSize(parts.back()) : uint64_t{1};
  if (!complete || !size || !count) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' must be ", SyntaxOf(*form)));
  }
  const Workload workload{static_cast<Workload::Kind>(form - kForms.begin()),
                          static_cast<uint32_t>(std::min(*count, kLargestCount + 1)), *size};
  WEFT_RETURN_IF_ERROR(Annotate(absl::StrCat("'", text, "'"), Validate(workload)));
  return workload;
}

absl::Status Validate(const Workload& workload) {
  if (static_cast<size_t>(workload.kind) >= kForms.size()) {
    return absl::InvalidArgumentError("the workload is of an unknown kind");
  }
  if (IsOneSided(workload)) return ValidateOneSided(workload);
  if (workload.count == 0 || workload.count > kLargestCount) {
    return absl::InvalidArgumentError(absl::StrCat("the count must be from 1 to ", kLargestCount));
  }
  if (workload.size > kLargestMessage || BytesInFlight(workload) > kMostInFlight) {
    return absl::InvalidArgumentError(
        absl::StrCat("a message may have at most ", FormatSize(kLargestMessage),
                     ", and all in flight ", FormatSize(kMostInFlight)));
  }
  return absl::OkStatus();
}

std::string NameOf(const Workload& workload) {
  const Form& form = FormOf(workload);
  std::string name(form.name);
  if (form.has_size) {
    absl::StrAppend(
        &name, ":",
        absl::StrReplaceAll(FormatSize(workload.size), {{" B", ""}, {"iB", ""}, {" ", ""}}));
  }
  if (!form.count.empty()) absl::StrAppend(&name, ":", workload.count);
  return name;
}

uint64_t BytesInFlight(const Workload& workload) {
  return workload.size * workload.count * (IsOneSided(workload) ? 1 : driver::Pipe::kDepth);
}

bool IsLatency(const Workload& workload) {
  using enum Workload::Kind;
  return workload.kind == kLatency || workload.kind == kSignal || workload.kind == kEcho;
}

double FigureOf(const Workload& workload, double seconds) {
  if (IsLatency(workload)) return seconds / 2 * 1e6;
  const double rate = seconds == 0 ? 0 : (IsOneSided(workload) ? 1 : workload.count) / seconds;
  return CountsBytes(workload) ? rate * static_cast<double>(workload.size) / 1e9 : rate / 1e3;
}

std::string_view UnitOf(const Workload& workload) {
  return CountsBytes(workload) ? "GB/s" : FormOf(workload).unit;
}

std::vector<std::string> StandardWorkloads() {
  return {"latency:8",      "stream:64:8",     "stream:4K:8", "stream:128K:2", "stream:1M:2",
          "register:10000", "register:100000", "setup:2048",  "memory:2048"};
}

std::string WorkloadHelp() {
  std::string help = "Workloads:\n";
  for (const Form& form : kForms) {
    if (&form == &FormOf({Workload::Kind::kPut})) {
      help += "\nOne-sided workloads, of Weft beside bare libfabric calls; they take no plugin:\n";
    }
    absl::StrAppendFormat(&help, "  %-19s %s\n", SyntaxOf(form), form.meaning);
  }
  return help;
}

}  // namespace weft::perf
