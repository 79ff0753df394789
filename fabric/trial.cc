#include "fabric/trial.h"

#include "core/status.h"
#include "fabric/endpoint.h"
#include "fabric/key_caching.h"

namespace weft::fabric {
namespace {

constexpr size_t kQueueSize = 1024;

absl::Status TryRegistering(Registrar& registrar, const Cuda::Sample& sample,
                            std::optional<OnGpu::DmaBuf> dma_buf) {
  constexpr uint64_t kAccess = FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE | FI_REMOTE_READ;
  return Annotate("a trial registration failed",
                  registrar.Register(sample.bytes, kAccess, OnGpu{sample.gpu, dma_buf}).status());
}

absl::Status TryDmaBuf(const Library& library, const Profile& profile, Registrar& registrar,
                       const Cuda::Sample& sample, const Settings& settings) {
  if (settings.disable_dmabuf) return absl::CancelledError("WEFT_DISABLE_DMABUF is on");
  if (!profile.fault_with_dma_bufs.empty()) {
    return absl::UnimplementedError(profile.fault_with_dma_bufs);
  }
  if (library.version() < FI_VERSION(1, 20)) {
    return absl::UnimplementedError("it needs libfabric 1.20");
  }
  WEFT_RETURN_IF_ERROR(sample.dma_buf.status());
  return TryRegistering(registrar, sample, OnGpu::DmaBuf{sample.dma_buf->get(), 0});
}

}  // namespace

absl::StatusOr<Trial> TryNic(const Library& library, const Nic& nic, ProtocolChoice protocol,
                             const Cuda::Sample* sample, const Settings& settings) {
  const Profile& profile = nic.profile;
  const bool writes = protocol == ProtocolChoice::kRdma;
  EndpointOptions options = OptionsFor(nic);
  // Up to 2.3, efa also accepts the option for sends, but then fills host buffers with memcpy.
  if (profile.has_efa_options && writes)
    options.order = FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES;
  WEFT_ASSIGN_OR_RETURN(const auto domain,
                        DomainObjects::Open(library, *nic.info, kQueueSize, FI_CQ_FORMAT_DATA,
                                            options.shared_receive_queue));
  WEFT_RETURN_IF_ERROR(DisableKeyCaching(library, nic, *domain.domain));
  WEFT_ASSIGN_OR_RETURN(const auto objects,
                        EndpointObjects::Open(library, *nic.info, domain, options));

  Trial trial;
  Abilities& abilities = trial.abilities;
  const bool emulated = writes && profile.may_emulate_writes && objects.EmulatesWrites();
  abilities.wholeness = writes && !emulated ? profile.of_writes : profile.of_sends;
  if (options.order && objects.order.ok() && !emulated) {
    abilities.wholeness = Wholeness::kLines;
    abilities.order_option = options.order;
  }
  if (sample == nullptr) return trial;

  abilities.shuns_cuda = objects.without_cuda_calls.ok();
  if (!abilities.shuns_cuda && !(writes && profile.writes_without_cuda)) {
    trial.gpu_pointers = trial.dma_buf = Annotate(
        absl::StrCat("the provider would call CUDA while kernels wait for it, unless it has ",
                     profile.needs_to_shun_cuda),
        objects.without_cuda_calls);
    return trial;
  }
  IdPool keys(Registrar::KeyBits(*nic.info->domain_attr));
  Registrar registrar(library, Registrar::ModeOf(*nic.info), *domain.domain, keys,
                      *objects.endpoint);
  trial.gpu_pointers = TryRegistering(registrar, *sample, std::nullopt);
  trial.dma_buf = TryDmaBuf(library, profile, registrar, *sample, settings);
  abilities.gpu_pointers = trial.gpu_pointers.ok();
  abilities.dma_buf = trial.dma_buf.ok();
  abilities.pcie_dma_buf =
      abilities.dma_buf && sample->pcie_dma_buf.valid() &&
      TryRegistering(registrar, *sample, OnGpu::DmaBuf{sample->pcie_dma_buf.get(), 0}).ok();
  return trial;
}

}  // namespace weft::fabric
