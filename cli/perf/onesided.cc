#include "cli/perf/onesided.h"

#include "cli/perf/access.h"
#include "cli/perf/carriers.h"
#include "protocols/onesided/types.h"

namespace weft::perf {
namespace {

struct Process {
  Log log;
  Publisher publisher{log};
};

}  // namespace

static_assert(kLargestActiveMessage == onesided::kLargestSend);

absl::StatusOr<double> MeasureOneSided(const Workload& workload, size_t contender,
                                       const std::vector<int>& devices, driver::Line& line,
                                       bool client, const Effort& effort) {
  // Never destroyed, as `environ` may point into the EnvInjector.
  static Process& process = *new Process;
  // The floor also needs a runtime, to choose its NIC and set libfabric's variables.
  WEFT_ASSIGN_OR_RETURN(
      const std::shared_ptr<Node> node,
      Node::CreateForOneSided(Publisher::UsersEnvironment(), process.publisher, process.log));
  int device = devices.front();
  if (const int count = node->devices().Count(); std::ranges::max(devices) >= count) {
    return absl::NotFoundError(
        absl::StrCat("there is no device ", std::ranges::max(devices), "; Weft has ", count));
  }
  if (devices.size() > 1) {
    WEFT_ASSIGN_OR_RETURN(device, node->devices().Fuse(devices));
  }
  const auto open = [&](const Carrier::Plan& plan) {
    return (contender == 0 ? OpenBareCarrier : OpenLayerCarrier)(node, device, line, plan);
  };
  return MeasureAccess(workload, client, effort, open, [&line] { return line.Meet(); });
}

}  // namespace weft::perf
