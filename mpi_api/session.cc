#include "mpi_api/session.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::mpi {
namespace {

// IP interfaces may be on disjoint networks, so all ranks take the first.
int DefaultDevice(Node& node) {
  if (node.outfit().inventory.profile().over_ip) return 0;
  return std::max(opal_process_info.my_local_rank, 0) % std::max(node.devices().Count(), 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Open(mca_btl_base_module_t& module,
                                                       const Parameters& parameters,
                                                       Publisher& publisher, Log& log) {
  WEFT_RETURN_IF_ERROR(CheckParameters(module, parameters));
  Environment environment = Publisher::UsersEnvironment();
  // Open MPI passes this component only host memory, so MPI_Init need not start CUDA.
  environment["WEFT_DISABLE_GDR"] = "1";
  WEFT_ASSIGN_OR_RETURN(auto node, Node::CreateForOneSided(std::move(environment), publisher, log));
  log.AbortOnFailure(node->outfit().settings.abort_on_error);
  auto session = absl::WrapUnique(new Session(std::move(node)));
  WEFT_RETURN_IF_ERROR(session->Start(module, parameters));
  return session;
}

Session::~Session() {
  if (carrier_ != nullptr) carrier_->Close();
  if (accesses_ == nullptr) return;
  node_->log().Info(absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " has started ",
                                 messages_->DescribeTraffic(), ", ", accesses_->DescribeTraffic()));
}

void Session::PrepareForExit() {
  if (!fork_mark_.inherited()) node_->PrepareForExit();
}

void Session::OnPeerLost(const onesided::Callback::Report& report) {
  Session& self = *static_cast<Session*>(report.opaque[0]);
  if (self.carrier_->closed()) return;
  const std::string name = self.directory_->NameOf(report.peer);
  self.carrier_->EndJob(Annotate(absl::StrCat("it has lost ", name), report.status));
}

absl::Status Session::Start(mca_btl_base_module_t& module, const Parameters& parameters) {
  const PoolOptions growing{.starts_empty = true, .step = 128};
  WEFT_ASSIGN_OR_RETURN(auto descriptors, Freelist<Messages::Descriptor>::Create(growing));
  WEFT_ASSIGN_OR_RETURN(auto completions, Freelist<Accesses::Completion>::Create(growing));
  const onesided::Transport::Options options{
      .device = parameters.device >= 0 ? parameters.device : DefaultDevice(*node_),
      .most_operations = parameters.max_operations,
      .on_peer_lost = {OnPeerLost, {this}},
      // ob1 lets later sends overtake one that is refused, until its sequence numbers wrap.
      .fragments = onesided::Fragments::Supply::kUnlimited};
  WEFT_ASSIGN_OR_RETURN(auto transport, onesided::Transport::Open(node_, options));
  node_->log().Info(
      absl::StrCat("rank ", OPAL_PROC_MY_NAME.vpid, " uses ", transport->device_name()));

  FitToPackets(module, node_->outfit().inventory.profile().packet_size);
  if (transport->atomics_agree_with_cpu()) module.btl_atomic_flags |= MCA_BTL_ATOMIC_SUPPORTS_GLOB;
  // Otherwise a rank that only receives from a peer never adds it, and would not detect its loss.
  module.btl_flags |= MCA_BTL_FLAGS_SINGLE_ADD_PROCS;

  carrier_ = std::make_unique<Carrier>(module, std::move(transport), node_->log());
  directory_ = std::make_unique<Directory>(*carrier_);
  messages_ = std::make_unique<Messages>(*carrier_, *directory_, std::move(descriptors));
  accesses_ = std::make_unique<Accesses>(*carrier_, *directory_, std::move(completions));
  WEFT_RETURN_IF_ERROR(messages_->Listen());
  return directory_->PublishCard();
}

}  // namespace weft::mpi
