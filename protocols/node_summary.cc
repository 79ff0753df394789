// The summary that a runtime logs at startup.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "protocols/node.h"

namespace weft {

void Node::LogChoices() {
  const std::string protocol = link::NameOf(protocol_.dialect.protocol);
  std::vector<std::string> names;
  std::vector<size_t> rails;
  for (int i = 0, count = devices_.Count(); i < count; ++i) {
    const Device device = *devices_.At(i);
    names.push_back(device.Name());
    rails.push_back(device.nics.size());
  }
  const auto [fewest, most] = std::ranges::minmax(rails);
  // The names come last, as NCCL truncates long lines.
  log_.Info(absl::StrCat("using ", outfit_.library.description(), ", provider ",
                         inventory_.profile().provider, ", protocol ", protocol, ", rails ", fewest,
                         fewest == most ? "" : absl::StrCat(" to ", most), ", GPUDirect ",
                         DescribeGpuDirect(), ", safe for ", link::NcclProtoFor(guidance_.safe()),
                         "; on ", absl::StrJoin(names, ", ")));
  if (settings_.rails > protocol_.most_rails) {
    log_.Alert(absl::StrCat("WEFT_RAILS=", settings_.rails, " has no effect, as ", protocol,
                            " uses one rail; WEFT_PROTOCOL=rdma uses several"));
  }
  if (settings_.force_num_rails > most) {
    log_.WarnOnce(absl::StrCat("WEFT_FORCE_NUM_RAILS=", settings_.force_num_rails,
                               " has no effect, as no device has more NICs than ", most));
  }
  if (settings_.checksum && protocol_.dialect.protocol != link::ProtocolId::kRdma) {
    log_.Alert(
        absl::StrCat("WEFT_CHECKSUM has no effect on ", protocol, "; it needs WEFT_PROTOCOL=rdma"));
  }
  log_.Info(DescribeFailover());
}

std::string Node::DescribeGpuDirect() const {
  if (!outfit_.no_gpu_direct.ok())
    return absl::StrCat("off (", outfit_.no_gpu_direct.message(), ")");
  const char* flush = settings_.cuda_flush_enable ? "flush by CUDA" : "flush by read";
  return absl::StrCat(
      "on (", settings_.gdr_flush_disable ? "no flush" : flush, "; ",
      outfit_.no_dma_buf.ok() ? "dma-buf" : "no dma-buf: ", outfit_.no_dma_buf.message(), ")");
}

std::string Node::DescribeFailover() {
  const auto lacking = [](std::string_view why) {
    return absl::StrCat("failover is not available: ", why);
  };
  if (protocol_.most_rails == 1) return lacking("it needs WEFT_PROTOCOL=rdma");
  if (inventory_.nics.size() == 1) return lacking("there is only one NIC");
  std::vector<std::string> ways;
  for (int i = 0, count = devices_.Count(); i < count; ++i) {
    const Device device = *devices_.At(i);
    if (const fabric::Nic* standby = StandbyFor(device)) {
      ways.push_back(absl::StrCat("from ", device.Name(), " to ", standby->name));
    } else if (device.nics.size() > 1) {
      ways.push_back(absl::StrCat("within ", device.Name()));
    } else if (settings_.standby) {
      return lacking(
          absl::StrCat("no other NIC takes the GPU memory that ", device.Name(), " does"));
    }
  }
  if (ways.empty()) return lacking("each device has one NIC, and WEFT_STANDBY is off");
  return absl::StrCat("failover is available: ", absl::StrJoin(ways, ", "));
}

}  // namespace weft
