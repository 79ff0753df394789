// Measures how long traffic pauses when one of two rails fails, and how soon a repaired rail is
// used again. Run it in the directory that holds nccl_api/.

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "tests/outage/outage.h"

namespace weft::test {
namespace {

constexpr size_t kRounds = 6;
// Frequent enough that any pause is caused by the outage, and not by an idle sender.
constexpr TrafficPattern kTraffic = {.large_every = 2, .spacing = milliseconds(1)};

struct Samples {
  std::vector<double> pauses;
  std::vector<double> recovery_times;
};

// Each round has fresh ranks, since a rail that fails twice is held down for longer.
void MeasureOnce(Fault fault, size_t round, Samples& samples) {
  const Port port{1, round % 2};
  Network network(2, 2);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}, {"WEFT_RAILS", "2"}});
  job.Exchange(0, 1, kTraffic);
  // Faults and repairs fall at different points between two probes.
  sleep_for(milliseconds(500 + 70 * round));
  network.Break(port, fault);
  sleep_for(milliseconds(3000 + 430 * round));
  network.Repair(port, fault);
  // Clamped at 0, since a probe may get through before the repair command returns.
  if (fault != Fault::kReset)
    samples.recovery_times.push_back(std::max(0.0, AwaitRailUp(job, port.rail)));
  job.AwaitTraffic();
  samples.pauses.push_back(Seconds(job.TakeLongestPause()));
  job.Finish();
}

std::string Summary(std::vector<double> times) {
  if (times.empty()) return "-";
  std::ranges::sort(times);
  const double median = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  return absl::StrFormat("%.2f (%.2f to %.2f)", median, times.front(), times.back());
}

void Measure() {
  Must(Annotate("needs network namespaces, iproute2 and nftables", Network::Probe()));
  absl::PrintF("One of two rails fails for 3 to 5 s. Median and range of %d rounds, in seconds\n",
               kRounds);
  absl::PrintF("%-10s %-22s %s\n", "fault", "longest pause", "repair to use");
  for (const Fault fault : {Fault::kBlackhole, Fault::kLinkDown, Fault::kReset}) {
    Samples samples;
    for (size_t round = 0; round < kRounds; ++round) MeasureOnce(fault, round, samples);
    absl::PrintF("%-10s %-22s %s\n", NameOf(fault), Summary(samples.pauses),
                 Summary(samples.recovery_times));
  }
}

}  // namespace
}  // namespace weft::test

int main() {
  try {
    weft::test::Measure();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return 1;
  }
}
