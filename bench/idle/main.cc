// Usage: idle PLUGIN comms|registrations|peers COUNT...
// Measures whether idle comms, registrations or peers slow down a message. Two ranks in one process
// alternate in sending to themselves, and only one of them has the idle load.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "bench/idle/idle_load.h"
#include "cli/driver/rank.h"
#include "cli/perf/message_ring.h"
#include "core/clock.h"

namespace weft::bench {
namespace {

constexpr size_t kBusyComms = 8;
constexpr size_t kMessageSize = 64;
// A slice takes a millisecond or less, so that noise affects both ranks equally.
constexpr uint64_t kMessagesPerSlice = 64;
// Long enough to include the work that is done only a few times a second.
constexpr Duration kTimePerSample = std::chrono::milliseconds(400);
constexpr size_t kSamples = 9;

using Rings = std::vector<perf::MessageRing>;

absl::StatusOr<double> TimeRatio(Rings& loaded, Rings& plain) {
  std::array<std::chrono::duration<double>, 2> spent{};
  for (const Instant end = Clock::now() + kTimePerSample; Clock::now() < end;) {
    for (size_t slice = 0; slice < spent.size(); ++slice) {
      const Instant start = Clock::now();
      WEFT_RETURN_IF_ERROR(perf::RunRings(slice == 0 ? loaded : plain, kMessagesPerSlice));
      spent[slice] += Clock::now() - start;
    }
  }
  return spent[0] / spent[1];
}

absl::StatusOr<std::unique_ptr<IdleLoad>> CreateIdleLoad(std::string_view kind,
                                                         const std::string& plugin,
                                                         size_t max_count) {
  if (kind == "comms") return CreateIdleComms();
  if (kind == "registrations") return CreateIdleRegistrations();
  if (kind == "peers") return CreateIdlePeers(plugin, max_count);
  return absl::InvalidArgumentError("the kind must be comms, registrations or peers");
}

absl::Status PrintRow(const std::string& plugin, std::string_view kind,
                      std::span<const size_t> counts) {
  WEFT_ASSIGN_OR_RETURN(auto load, CreateIdleLoad(kind, plugin, counts.back()));
  WEFT_ASSIGN_OR_RETURN(const auto plain, driver::Rank::Create(plugin));
  WEFT_ASSIGN_OR_RETURN(const auto loaded, driver::Rank::Create(plugin));
  // The load is created before the ranks, since it may fork, but must be destroyed before them.
  const std::unique_ptr<IdleLoad> idle = std::move(load);
  WEFT_ASSIGN_OR_RETURN(Rings plain_rings,
                        perf::CreateLoopbackRings(*plain, kBusyComms, kMessageSize));
  WEFT_ASSIGN_OR_RETURN(Rings loaded_rings,
                        perf::CreateLoopbackRings(*loaded, kBusyComms, kMessageSize));
  for (Rings* rings : {&plain_rings, &loaded_rings}) {
    WEFT_RETURN_IF_ERROR(perf::RunRings(*rings, kMessagesPerSlice));
  }
  std::string row = absl::StrFormat("%-14s", kind);
  size_t added = 0;
  for (const size_t count : counts) {
    WEFT_RETURN_IF_ERROR(idle->Add(*loaded, count - std::exchange(added, count)));
    std::array<double, kSamples> ratios{};
    for (double& ratio : ratios) {
      WEFT_ASSIGN_OR_RETURN(ratio, TimeRatio(loaded_rings, plain_rings));
    }
    std::ranges::sort(ratios);
    absl::StrAppendFormat(&row, "%8d: %.2f", count, ratios[kSamples / 2]);
  }
  std::puts(row.c_str());
  if (kind == "peers") {
    // The peers are stopped, so closing would only time out and warn.
    std::fflush(stdout);
    std::_Exit(0);
  }
  return absl::OkStatus();
}

absl::Status Run(std::span<char*> arguments) {
  if (arguments.size() < 3) return absl::InvalidArgumentError("usage: idle PLUGIN KIND COUNT...");
  std::vector<size_t> counts;
  for (size_t i = 2; i < arguments.size(); ++i) {
    size_t count = 0;
    if (!absl::SimpleAtoi(arguments[i], &count) || count <= (counts.empty() ? 0 : counts.back())) {
      return absl::InvalidArgumentError("the counts must be numbers that rise from 1 or more");
    }
    counts.push_back(count);
  }
  // On tcp each peer has a socket.
  driver::RaiseOpenFileLimit();
  driver::DefaultToLoopback();
  return PrintRow(arguments[0], arguments[1], counts);
}

}  // namespace
}  // namespace weft::bench

int main(int count, char** arguments) {
  const absl::Status status =
      weft::bench::Run(std::span(arguments, static_cast<size_t>(count)).subspan(1));
  if (!status.ok()) absl::FPrintF(stderr, "bench: %s\n", status.message());
  return status.ok() ? 0 : 1;
}
