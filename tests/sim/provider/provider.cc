// What libfabric loads: the provider, its fabric and its domains.

#include <rdma/providers/fi_prov.h>

#include "tests/sim/provider/address_vector.h"
#include "tests/sim/provider/completion_queue.h"
#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/endpoint.h"
#include "tests/sim/provider/event_queue.h"
#include "tests/sim/provider/info.h"
#include "tests/sim/provider/key_cache.h"
#include "tests/sim/provider/memory_region.h"

namespace weft::sim {
namespace {

int CloseDomain(fid* handle) { return CloseUnused<Domain>(handle, "a domain"); }
int CloseFabric(fid* handle) { return CloseUnused<Fabric>(handle, "a fabric"); }

void ReadVariables(Domain& domain) {
  ReadCacheVariables(domain);
  if (Model().family != Family::kCxi) return;
  domain.registers_pools_with_cuda =
      domain.has_hmem && !EnvBool("FI_CXI_DISABLE_HOST_REGISTER", false);
  const std::string_view matching = GetEnv("FI_CXI_RX_MATCH_MODE");
  domain.matches_only_in_hardware = matching != "hybrid" && matching != "software";
}

int OpenDomain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context) {
  static constexpr fi_ops kFidOps = {sizeof(fi_ops), Locked<CloseDomain>, NotSimulated,
                                     Locked<DomainControl>, NotSimulated};
  static constexpr fi_ops_domain kOps = {
      .size = sizeof(fi_ops_domain),
      .av_open = Locked<OpenAddressVector>,
      .cq_open = Locked<OpenCq>,
      .endpoint = Locked<OpenEndpoint>,
      .scalable_ep = NotSimulated,
      .cntr_open = NotSimulated,
      .poll_open = NotSimulated,
      .stx_ctx = NotSimulated,
      .srx_ctx = NotSimulated,
      .query_atomic = NotSimulated,
  };
  const std::optional<int> nic = NicOfDomain(info->domain_attr->name);
  if (!nic) return -FI_ENODEV;
  if (Model().family == Family::kCxi && GetEnv("FI_MR_CACHE_MONITOR") == "userfaultfd" &&
      State().network.injected_errors(*nic).userfaultfd) {
    return -FI_ENOSYS;
  }
  auto domain = std::make_unique<Domain>();
  domain->ops = MutableOps(kOps);
  domain->mr = MutableOps(MrOps());
  domain->fabric = UseOf(static_cast<Fabric&>(*fabric));
  domain->nic = *nic;
  domain->mr_mode = info->domain_attr->mr_mode | Model().required_mr_mode;
  domain->has_hmem = (info->caps & FI_HMEM) != 0;
  domain->first_key = Mix64(++State().last_serial);
  domain->process = ProcessOfThisThread();
  domain->allows_shared_receive_queue = UsesSharedReceiveQueue(*info);
  ReadVariables(*domain);
  return ReturnFid(std::move(domain), {FI_CLASS_DOMAIN, context, MutableOps(kFidOps)}, out);
}

int OpenFabric(fi_fabric_attr*, fid_fabric** out, void* context) {
  static constexpr fi_ops kFidOps = {sizeof(fi_ops), Locked<CloseFabric>, NotSimulated,
                                     NotSimulated, NotSimulated};
  static constexpr fi_ops_fabric kOps = {sizeof(fi_ops_fabric),  Locked<OpenDomain>, NotSimulated,
                                         Locked<OpenEventQueue>, NotSimulated,       NotSimulated};
  auto fabric = std::make_unique<Fabric>();
  fabric->ops = MutableOps(kOps);
  return ReturnFid(std::move(fabric), {FI_CLASS_FABRIC, context, MutableOps(kFidOps)}, out);
}

}  // namespace
}  // namespace weft::sim

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  static fi_provider provider = {
      // Of two providers with one name, libfabric hides the older: the real one.
      .version = FI_VERSION(9999, 0),
      .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
      .name = weft::sim::Model().provider,
      .getinfo = weft::sim::GetInfo,
      .fabric = weft::sim::Locked<weft::sim::OpenFabric>,
  };
  return &provider;
}
