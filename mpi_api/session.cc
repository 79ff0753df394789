#include "mpi_api/session.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::mpi {
namespace {

// IP interfaces may be on disjoint networks, so all ranks take the first.
int DefaultDevice(Runtime& runtime) {
  if (runtime.resources().nic_list.profile().over_ip) return 0;
  return std::max(opal_process_info.my_local_rank, 0) % std::max(runtime.devices().Count(), 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Open(mca_btl_base_module_t& module,
                                                       const Parameters& parameters,
                                                       EnvInjector& injector, Log& log) {
  WEFT_RETURN_IF_ERROR(CheckParameters(module, parameters));
  // Open MPI passes this component only host memory, so MPI_Init need not start CUDA.
  WEFT_ASSIGN_OR_RETURN(auto runtime,
                        Runtime::CreateForOneSided(EnvInjector::UserEnvironment(), injector, log,
                                                   {.host_memory_only = true}));
  log.SetAbortOnFailure(runtime->resources().settings.abort_on_error);
  auto session = absl::WrapUnique(new Session(std::move(runtime)));
  WEFT_RETURN_IF_ERROR(session->Start(module, parameters));
  return session;
}

Session::~Session() {
  if (btl_ != nullptr) btl_->Close();
  if (rdma_ == nullptr) return;
  runtime_->log().Info(absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " has started ",
                                    send_->DescribeTraffic(), ", ", rdma_->DescribeTraffic()));
}

void Session::PrepareForExit() {
  if (!fork_detector_.in_child()) runtime_->PrepareForExit();
}

void Session::OnPeerLost(const onesided::Callback::Args& result) {
  Session& self = *static_cast<Session*>(result.opaque[0]);
  if (self.btl_->closed()) return;
  const std::string name = self.procs_->NameOf(result.peer);
  self.btl_->AbortJob(Annotate(absl::StrCat("it has lost ", name), result.status));
}

absl::Status Session::Start(mca_btl_base_module_t& module, const Parameters& parameters) {
  const PoolOptions pool_options{.starts_empty = true, .step = 128};
  WEFT_ASSIGN_OR_RETURN(auto descriptors, Freelist<BtlSend::Descriptor>::Create(pool_options));
  WEFT_ASSIGN_OR_RETURN(auto completions, Freelist<BtlRdma::Completion>::Create(pool_options));
  const onesided::Transport::Options options{
      .device = parameters.device >= 0 ? parameters.device : DefaultDevice(*runtime_),
      .max_operations = parameters.max_operations,
      .on_peer_lost = {OnPeerLost, {this}},
      // ob1 lets later sends overtake one that is refused, until its sequence numbers wrap.
      .fragment_limit = onesided::FragmentPool::GrowthLimit::kUnlimited};
  WEFT_ASSIGN_OR_RETURN(auto transport, onesided::Transport::Open(runtime_, options));
  runtime_->log().Info(
      absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " uses ", transport->device_name()));

  FitEagerLimit(module, runtime_->resources().nic_list.profile().packet_size);
  if (transport->atomics_coherent_with_cpu())
    module.btl_atomic_flags |= MCA_BTL_ATOMIC_SUPPORTS_GLOB;
  // Otherwise a rank that only receives from a peer never adds it, and would not detect its loss.
  module.btl_flags |= MCA_BTL_FLAGS_SINGLE_ADD_PROCS;

  btl_ = std::make_unique<BtlModule>(module, std::move(transport), runtime_->log());
  procs_ = std::make_unique<ProcTable>(*btl_);
  send_ = std::make_unique<BtlSend>(*btl_, *procs_, std::move(descriptors));
  rdma_ = std::make_unique<BtlRdma>(*btl_, *procs_, std::move(completions));
  WEFT_RETURN_IF_ERROR(send_->RegisterHandlers());
  return procs_->PublishAddress();
}

}  // namespace weft::mpi
