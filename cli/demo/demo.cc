#include "cli/demo/demo.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "cli/demo/ring.h"
#include "cli/driver/bootstrap_socket.h"
#include "cli/driver/child_process.h"
#include "cli/driver/rank.h"
#include "cli/terminal/json.h"
#include "core/mapped_pages.h"
#include "core/units.h"

namespace weft::demo {
namespace {

using driver::BootstrapSocket;
using driver::Handle;
using terminal::Json;

// Applies to each message size separately.
constexpr Duration kTimeout = std::chrono::minutes(2);

struct Row {
  uint64_t nanoseconds;
  uint64_t wrong_values;
};

std::vector<uint64_t> SizesUpTo(uint64_t max_size) {
  std::vector<uint64_t> sizes;
  for (uint64_t size = 8; size <= max_size; size *= 2) sizes.push_back(size);
  return sizes;
}

// The value differs by position and round, so that misplaced or stale data is detected.
uint32_t PatternAt(size_t index, uint64_t round) {
  return static_cast<uint32_t>((index + 1) * 2654435761U + round * 40503U);
}

absl::StatusOr<Row> Measure(Ring& ring, std::span<uint32_t> values, size_t rank, size_t ranks) {
  const uint64_t rounds = std::clamp<uint64_t>((uint64_t{64} << 20) / values.size_bytes(), 3, 50);
  const auto weight = static_cast<uint32_t>(rank + 1);
  const auto total_weight = static_cast<uint32_t>(ranks * (ranks + 1) / 2);
  std::vector<Duration> times;
  uint64_t wrong_values = 0;
  for (uint64_t round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = PatternAt(i, round) * weight;
    // An empty all-reduce is a barrier. It keeps filling and checking out of the measured time.
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values.first(0)));
    const Instant start = Clock::now();
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values));
    times.push_back(Clock::now() - start);
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values.first(0)));
    for (size_t i = 0; i < values.size(); ++i) {
      wrong_values += values[i] == PatternAt(i, round) * total_weight ? 0 : 1;
    }
  }
  std::ranges::sort(times);
  return Row{static_cast<uint64_t>(std::chrono::nanoseconds(times[rounds / 2]).count()),
             wrong_values};
}

absl::Status RunRank(const Options& options, size_t index, BootstrapSocket& parent) {
  WEFT_ASSIGN_OR_RETURN(const MappedPages data, MappedPages::Map(options.max_size));
  WEFT_ASSIGN_OR_RETURN(const MappedPages staging, MappedPages::Map(Ring::kStagingBytes));
  WEFT_ASSIGN_OR_RETURN(const auto rank, driver::Rank::Create(options.plugin));
  const auto exchange = [&parent](const auto& ours) -> absl::StatusOr<std::vector<Handle>> {
    WEFT_RETURN_IF_ERROR(parent.WriteAll(ours));
    return parent.ReadAll<Handle>(1);
  };
  WEFT_ASSIGN_OR_RETURN(const auto comms, rank->Connect(1, exchange));
  if (index == 0) WEFT_RETURN_IF_ERROR(parent.WriteText(rank->provider()));
  WEFT_RETURN_IF_ERROR(comms.sending[0]->Register(data.bytes()));
  WEFT_RETURN_IF_ERROR(comms.receiving[0]->Register(staging.bytes()));

  Ring ring(index, options.ranks, *comms.sending[0], *comms.receiving[0], staging.bytes());
  for (const uint64_t size : SizesUpTo(options.max_size)) {
    const std::span values(reinterpret_cast<uint32_t*>(data.bytes().data()), size / 4);
    WEFT_ASSIGN_OR_RETURN(const Row row, Measure(ring, values, index, options.ranks));
    WEFT_RETURN_IF_ERROR(parent.Write(row));
  }
  return absl::OkStatus();
}

absl::Status FormRing(std::vector<BootstrapSocket>& sockets) {
  for (size_t i = 0; i < sockets.size(); ++i) {
    WEFT_ASSIGN_OR_RETURN(const Handle handle, sockets[(i + 1) % sockets.size()].Read<Handle>());
    WEFT_RETURN_IF_ERROR(sockets[i].Write(handle));
  }
  return absl::OkStatus();
}

// Returns the slowest rank's time and the total of wrong values.
absl::StatusOr<Row> Gather(std::vector<BootstrapSocket>& sockets) {
  Row total{};
  for (BootstrapSocket& bootstrap : sockets) {
    WEFT_ASSIGN_OR_RETURN(const Row row, bootstrap.Read<Row>());
    total.nanoseconds = std::max(total.nanoseconds, row.nanoseconds);
    total.wrong_values += row.wrong_values;
  }
  return total;
}

absl::Status PrintRows(const Options& options, std::vector<BootstrapSocket>& sockets,
                       std::ostream& out) {
  const auto ranks = static_cast<double>(options.ranks);
  WEFT_ASSIGN_OR_RETURN(const std::string provider, sockets.front().ReadText(kTimeout));
  if (!options.json) {
    out << absl::StrFormat("Ring all-reduce of 32-bit integers among %d processes%s%s\n\n",
                           options.ranks, provider.empty() ? "" : ", on libfabric's provider ",
                           provider)
        << absl::StrFormat("%9s %12s %14s %14s %8s\n", "size", "time (us)", "algbw (GB/s)",
                           "busbw (GB/s)", "errors");
  }
  Json sizes = Json::Array();
  uint64_t all_wrong = 0;
  for (const uint64_t size : SizesUpTo(options.max_size)) {
    WEFT_ASSIGN_OR_RETURN(const Row row, Gather(sockets));
    const double microseconds = static_cast<double>(row.nanoseconds) / 1000;
    const double rate = static_cast<double>(size) / static_cast<double>(row.nanoseconds);
    const double bus_rate = rate * 2 * (ranks - 1) / ranks;
    if (options.json) {
      sizes.Append(Json::Object({{"bytes", size},
                                 {"time_us", microseconds},
                                 {"algbw_gb_per_s", rate},
                                 {"busbw_gb_per_s", bus_rate},
                                 {"errors", row.wrong_values}}));
    } else {
      out << absl::StrFormat("%9s %12.1f %14.4f %14.4f %8d\n", FormatSize(size), microseconds, rate,
                             bus_rate, row.wrong_values)
          << std::flush;
    }
    all_wrong += row.wrong_values;
  }
  if (options.json) {
    out << Json::Object({{"provider", provider}, {"ranks", options.ranks}, {"sizes", sizes}})
               .Text();
  }
  if (all_wrong != 0) return absl::DataLossError(absl::StrCat(all_wrong, " values were wrong"));
  return absl::OkStatus();
}

}  // namespace

absl::Status Run(const Options& options, std::ostream& out) {
  driver::DefaultToLoopback();
  std::vector<BootstrapSocket> sockets;
  std::vector<driver::ChildProcess> children;
  for (size_t index = 0; index < options.ranks; ++index) {
    WEFT_ASSIGN_OR_RETURN(auto ends, BootstrapSocket::CreatePair(kTimeout));
    WEFT_ASSIGN_OR_RETURN(auto child, driver::ChildProcess::Fork(
                                          [&] { return RunRank(options, index, ends.second); }));
    children.push_back(std::move(child));
    sockets.push_back(std::move(ends.first));
  }
  absl::Status status = FormRing(sockets);
  if (status.ok()) status = PrintRows(options, sockets, out);
  if (absl::IsUnavailable(status)) {
    const Instant deadline = Clock::now() + driver::ChildProcess::kExitGracePeriod;
    for (driver::ChildProcess& child : children) child.Await(deadline - Clock::now()).IgnoreError();
    return absl::AbortedError("a rank stopped early");
  }
  WEFT_RETURN_IF_ERROR(status);
  for (driver::ChildProcess& child : children) WEFT_RETURN_IF_ERROR(child.Await(kTimeout));
  return absl::OkStatus();
}

}  // namespace weft::demo
