// What libfabric loads: the provider, its fabric and its domains.

#include <rdma/providers/fi_prov.h>

#include "tests/sim/provider/addresses.h"
#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/endpoint.h"
#include "tests/sim/provider/events.h"
#include "tests/sim/provider/info.h"
#include "tests/sim/provider/key_cache.h"
#include "tests/sim/provider/queue.h"
#include "tests/sim/provider/region.h"

namespace weft::sim {
namespace {

int CloseDomain(fid* handle) { return CloseUnused<Domain>(handle, "a domain"); }
int CloseFabric(fid* handle) { return CloseUnused<Fabric>(handle, "a fabric"); }

void ReadVariables(Domain& domain) {
  ReadCacheVariables(domain);
  if (Rules().family != Family::kCxi) return;
  domain.registers_pools_with_cuda =
      domain.has_hmem && !IsTrue("FI_CXI_DISABLE_HOST_REGISTER", false);
  const std::string_view matching = Variable("FI_CXI_RX_MATCH_MODE");
  domain.matches_only_in_hardware = matching != "hybrid" && matching != "software";
}

int OpenDomain(fid_fabric* fabric, fi_info* info, fid_domain** out, void* context) {
  static constexpr fi_ops kBase = {sizeof(fi_ops), Locked<CloseDomain>, NotSimulated,
                                   Locked<ControlDomain>, NotSimulated};
  static constexpr fi_ops_domain kOperations = {
      .size = sizeof(fi_ops_domain),
      .av_open = Locked<OpenAddressVector>,
      .cq_open = Locked<OpenQueue>,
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
  if (Rules().family == Family::kCxi && Variable("FI_MR_CACHE_MONITOR") == "userfaultfd" &&
      TheWorld().network.refusals(*nic).userfaultfd) {
    return -FI_ENOSYS;
  }
  auto domain = std::make_unique<Domain>();
  domain->ops = Table(kOperations);
  domain->mr = Table(RegistrationCalls());
  domain->fabric = UseOf(static_cast<Fabric&>(*fabric));
  domain->nic = *nic;
  domain->mr_mode = info->domain_attr->mr_mode | Rules().required_mr_mode;
  domain->has_hmem = (info->caps & FI_HMEM) != 0;
  domain->first_key = Scramble(++TheWorld().last_serial);
  domain->process = ProcessOfThisThread();
  domain->allows_shared_receive_queue = UsesSharedReceiveQueue(*info);
  ReadVariables(*domain);
  return HandOut(std::move(domain), {FI_CLASS_DOMAIN, context, Table(kBase)}, out);
}

int OpenFabric(fi_fabric_attr*, fid_fabric** out, void* context) {
  static constexpr fi_ops kBase = {sizeof(fi_ops), Locked<CloseFabric>, NotSimulated, NotSimulated,
                                   NotSimulated};
  static constexpr fi_ops_fabric kOperations = {sizeof(fi_ops_fabric), Locked<OpenDomain>,
                                                NotSimulated,          Locked<OpenEventQueue>,
                                                NotSimulated,          NotSimulated};
  auto fabric = std::make_unique<Fabric>();
  fabric->ops = Table(kOperations);
  return HandOut(std::move(fabric), {FI_CLASS_FABRIC, context, Table(kBase)}, out);
}

}  // namespace
}  // namespace weft::sim

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  static fi_provider provider = {
      // Of two providers with one name, libfabric hides the older: the real one.
      .version = FI_VERSION(9999, 0),
      .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
      .name = weft::sim::Rules().provider,
      .getinfo = weft::sim::GetInfo,
      .fabric = weft::sim::Locked<weft::sim::OpenFabric>,
  };
  return &provider;
}
