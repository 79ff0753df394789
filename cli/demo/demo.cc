#include "cli/demo/demo.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "cli/demo/ring.h"
#include "cli/driver/child.h"
#include "cli/driver/line.h"
#include "cli/driver/rank.h"
#include "cli/terminal/json.h"
#include "core/pages.h"
#include "core/units.h"

namespace weft::demo {
namespace {

using driver::Handle;
using driver::Line;
using terminal::Json;

// Applies to each message size separately.
constexpr Duration kPatience = std::chrono::minutes(2);

struct Row {
  uint64_t nanoseconds;
  uint64_t wrong_values;
};

std::vector<uint64_t> SizesUpTo(uint64_t largest) {
  std::vector<uint64_t> sizes;
  for (uint64_t size = 8; size <= largest; size *= 2) sizes.push_back(size);
  return sizes;
}

// The value differs by position and round, so that misplaced or stale data is detected.
uint32_t Seed(size_t index, uint64_t round) {
  return static_cast<uint32_t>((index + 1) * 2654435761U + round * 40503U);
}

absl::StatusOr<Row> Measure(Ring& ring, std::span<uint32_t> values, size_t rank, size_t ranks) {
  const uint64_t rounds = std::clamp<uint64_t>((uint64_t{64} << 20) / values.size_bytes(), 3, 50);
  const auto weight = static_cast<uint32_t>(rank + 1);
  const auto total_weight = static_cast<uint32_t>(ranks * (ranks + 1) / 2);
  std::vector<Duration> times;
  uint64_t wrong_values = 0;
  for (uint64_t round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = Seed(i, round) * weight;
    // An empty all-reduce is a barrier. It keeps filling and checking out of the measured time.
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values.first(0)));
    const Instant start = Clock::now();
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values));
    times.push_back(Clock::now() - start);
    WEFT_RETURN_IF_ERROR(ring.AllReduce(values.first(0)));
    for (size_t i = 0; i < values.size(); ++i) {
      wrong_values += values[i] == Seed(i, round) * total_weight ? 0 : 1;
    }
  }
  std::ranges::sort(times);
  return Row{static_cast<uint64_t>(std::chrono::nanoseconds(times[rounds / 2]).count()),
             wrong_values};
}

absl::Status RunRank(const Options& options, size_t index, Line& parent) {
  WEFT_ASSIGN_OR_RETURN(const Pages data, Pages::Map(options.largest_size));
  WEFT_ASSIGN_OR_RETURN(const Pages staging, Pages::Map(Ring::kStagingBytes));
  WEFT_ASSIGN_OR_RETURN(const auto rank, driver::Rank::Start(options.plugin));
  const auto swap = [&parent](const auto& ours) -> absl::StatusOr<std::vector<Handle>> {
    WEFT_RETURN_IF_ERROR(parent.WriteAll(ours));
    return parent.ReadAll<Handle>(1);
  };
  WEFT_ASSIGN_OR_RETURN(const auto pipes, rank->Connect(1, swap));
  if (index == 0) WEFT_RETURN_IF_ERROR(parent.WriteText(rank->provider()));
  WEFT_RETURN_IF_ERROR(pipes.sending[0]->Register(data.bytes()));
  WEFT_RETURN_IF_ERROR(pipes.receiving[0]->Register(staging.bytes()));

  Ring ring(index, options.ranks, *pipes.sending[0], *pipes.receiving[0], staging.bytes());
  for (const uint64_t size : SizesUpTo(options.largest_size)) {
    const std::span values(reinterpret_cast<uint32_t*>(data.bytes().data()), size / 4);
    WEFT_ASSIGN_OR_RETURN(const Row row, Measure(ring, values, index, options.ranks));
    WEFT_RETURN_IF_ERROR(parent.Write(row));
  }
  return absl::OkStatus();
}

absl::Status FormRing(std::vector<Line>& lines) {
  for (size_t i = 0; i < lines.size(); ++i) {
    WEFT_ASSIGN_OR_RETURN(const Handle handle, lines[(i + 1) % lines.size()].Read<Handle>());
    WEFT_RETURN_IF_ERROR(lines[i].Write(handle));
  }
  return absl::OkStatus();
}

// Returns the slowest rank's time and the total of wrong values.
absl::StatusOr<Row> Gather(std::vector<Line>& lines) {
  Row total{};
  for (Line& line : lines) {
    WEFT_ASSIGN_OR_RETURN(const Row row, line.Read<Row>());
    total.nanoseconds = std::max(total.nanoseconds, row.nanoseconds);
    total.wrong_values += row.wrong_values;
  }
  return total;
}

absl::Status PrintRows(const Options& options, std::vector<Line>& lines, std::ostream& out) {
  const auto ranks = static_cast<double>(options.ranks);
  WEFT_ASSIGN_OR_RETURN(const std::string provider, lines.front().ReadText(kPatience));
  if (!options.json) {
    out << absl::StrFormat("Ring all-reduce of 32-bit integers among %d processes%s%s\n\n",
                           options.ranks, provider.empty() ? "" : ", on libfabric's provider ",
                           provider)
        << absl::StrFormat("%9s %12s %14s %14s %8s\n", "size", "time (us)", "algbw (GB/s)",
                           "busbw (GB/s)", "errors");
  }
  Json sizes = Json::Array();
  uint64_t all_wrong = 0;
  for (const uint64_t size : SizesUpTo(options.largest_size)) {
    WEFT_ASSIGN_OR_RETURN(const Row row, Gather(lines));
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
  std::vector<Line> lines;
  std::vector<driver::Child> children;
  for (size_t index = 0; index < options.ranks; ++index) {
    WEFT_ASSIGN_OR_RETURN(auto ends, Line::Pair(kPatience));
    WEFT_ASSIGN_OR_RETURN(
        auto child, driver::Child::Fork([&] { return RunRank(options, index, ends.second); }));
    children.push_back(std::move(child));
    lines.push_back(std::move(ends.first));
  }
  absl::Status status = FormRing(lines);
  if (status.ok()) status = PrintRows(options, lines, out);
  if (absl::IsUnavailable(status)) {
    const Instant deadline = Clock::now() + driver::Child::kTimeToExplain;
    for (driver::Child& child : children) child.Await(deadline - Clock::now()).IgnoreError();
    return absl::AbortedError("a rank stopped early");
  }
  WEFT_RETURN_IF_ERROR(status);
  for (driver::Child& child : children) WEFT_RETURN_IF_ERROR(child.Await(kPatience));
  return absl::OkStatus();
}

}  // namespace weft::demo
