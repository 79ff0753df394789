#include "fabric/registrar.h"

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include <cerrno>
#include <utility>

#include "core/pages.h"
#include "core/status.h"

namespace weft::fabric {
namespace {

// libfabric takes the dma-buf's base address, and the range's offset from that base.
fi_mr_dmabuf RangeIn(OnGpu::DmaBuf dma_buf, std::span<std::byte> bytes) {
  const size_t page = Pages::PageSize();
  const uint64_t offset =
      dma_buf.offset / page * page + reinterpret_cast<uintptr_t>(bytes.data()) % page;
  return {dma_buf.descriptor, offset, bytes.size(), bytes.data() - offset};
}

}  // namespace

MemoryRegion::MemoryRegion(Registrar& registrar, OpenRegions::iterator open)
    : registrar_(registrar),
      open_(open),
      remote_origin_((registrar.mode_ & FI_MR_VIRT_ADDR) != 0
                         ? 0
                         : reinterpret_cast<uintptr_t>(open->bytes.data())) {}

MemoryRegion::~MemoryRegion() { Deregister().IgnoreError(); }

absl::Status MemoryRegion::Deregister() {
  return std::exchange(closed_, true) ? absl::OkStatus() : registrar_.Close(open_);
}

Registrar::Registrar(const Library& library, int mode, fid_domain& domain, IdPool& keys,
                     fid_ep& endpoint, Lifetime lifetime, uint64_t flags)
    : library_(library),
      mode_(mode),
      lifetime_((mode & FI_MR_ENDPOINT) != 0 ? Lifetime::kOfEndpoint : lifetime),
      flags_(flags),
      keys_(keys),
      domain_(&domain),
      endpoint_(&endpoint) {}

absl::StatusOr<std::unique_ptr<MemoryRegion>> Registrar::Register(
    std::span<std::byte> bytes, uint64_t access, const std::optional<OnGpu>& on_gpu) {
  const std::shared_lock endpoint_in_use(endpoint_mutex_);
  if (released_) return absl::AbortedError("the endpoint has been closed");
  OpenRegion open{bytes, access, on_gpu};
  if (endpoint_ != nullptr) WEFT_RETURN_IF_ERROR(Open(open));
  Guard guard(regions_mutex_);
  if (on_gpu) ++gpu_regions_;
  return std::make_unique<MemoryRegion>(*this, regions_.insert(regions_.end(), std::move(open)));
}

bool Registrar::rebinds_gpu_memory() {
  Guard guard(regions_mutex_);
  return binds_to_endpoint() && gpu_regions_ != 0;
}

void Registrar::ReleaseEndpoint() {
  const std::unique_lock no_one_else(endpoint_mutex_);
  released_ = true;
  if (binds_to_endpoint()) Unbind();
}

bool Registrar::TryUnbind() {
  if (!binds_to_endpoint()) return true;
  const std::unique_lock no_one_else(endpoint_mutex_, std::try_to_lock);
  if (no_one_else) Unbind();
  return no_one_else.owns_lock();
}

absl::Status Registrar::Rebind(fid_domain& domain, fid_ep& endpoint, Regions which) {
  if (!binds_to_endpoint()) return absl::OkStatus();
  const std::unique_lock no_one_else(endpoint_mutex_);
  domain_ = &domain;
  endpoint_ = &endpoint;
  const absl::Status status = OpenUnbound(which);
  if (!status.ok()) Unbind();
  return status;
}

absl::Status Registrar::RebindGpuMemory() {
  const std::shared_lock endpoint_in_use(endpoint_mutex_);
  return endpoint_ != nullptr ? OpenUnbound(Regions::kAll) : absl::OkStatus();
}

absl::Status Registrar::OpenUnbound(Regions which) {
  Guard guard(regions_mutex_);
  for (OpenRegion& open : regions_) {
    if (open.region != nullptr || (open.on_gpu && which == Regions::kOfHost)) continue;
    WEFT_RETURN_IF_ERROR(Open(open));
  }
  return absl::OkStatus();
}

void Registrar::Unbind() {
  endpoint_ = nullptr;
  Guard guard(regions_mutex_);
  for (OpenRegion& open : regions_) open.region.reset();
}

absl::Status Registrar::Open(OpenRegion& open) {
  const iovec range{open.bytes.data(), open.bytes.size()};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = open.access;
  fi_mr_dmabuf dma_buf{};
  uint64_t flags = flags_;
  if (const std::optional<OnGpu>& on_gpu = open.on_gpu) {
    attributes.iface = FI_HMEM_CUDA;
    attributes.device.cuda = on_gpu->gpu;
    if (on_gpu->dma_buf) {
      attributes.dmabuf = &(dma_buf = RangeIn(*on_gpu->dma_buf, open.bytes));
      flags |= FI_MR_DMABUF;
    }
  }
  if ((mode_ & FI_MR_PROV_KEY) == 0) {
    // Use a new key each time, in case a later endpoint reuses an earlier endpoint's address.
    auto key = keys_.Take();
    if (!key) return absl::ResourceExhaustedError("every registration key is in use");
    attributes.requested_key = open.own_key.emplace(*std::move(key)).id();
  }
  int code = 0;
  auto made = library_.Make<fid_mr>("fi_mr_regattr", [&](auto out) {
    return code = fi_mr_regattr(domain_, &attributes, flags, out);
  });
  if (!open.on_gpu && (code == -FI_ENOMEM || code == -FI_EPERM)) {
    return absl::UnknownError(
        absl::StrCat(made.status().message(), "; is the locked-memory limit (ulimit -l) too low?"));
  }
  WEFT_ASSIGN_OR_RETURN(open.region, std::move(made));
  fid_mr* region = open.region.get();
  if ((mode_ & FI_MR_ENDPOINT) != 0) {
    WEFT_RETURN_IF_ERROR(library_.Check("fi_mr_bind", fi_mr_bind(region, &endpoint_->fid, 0)));
    WEFT_RETURN_IF_ERROR(library_.Check("fi_mr_enable", fi_mr_enable(region)));
  }
  open.descriptor = fi_mr_desc(region);
  open.key = RemoteKey{fi_mr_key(region)};
  return absl::OkStatus();
}

absl::Status Registrar::Close(OpenRegions::iterator open) {
  const std::shared_lock endpoint_in_use(endpoint_mutex_);
  OpenRegions closing;
  {
    Guard guard(regions_mutex_);
    if (open->on_gpu) --gpu_regions_;
    closing.splice(closing.end(), regions_, open);
  }
  if (open->region == nullptr) return absl::OkStatus();
  return library_.Check("fi_close of a region", fi_close(&open->region.release()->fid));
}

PoolOptions MessagePoolOptions(Registrar& registrar, PoolOptions options) {
  if (registrar.local_access_needs_registration()) {
    options.register_block = [&registrar](std::span<std::byte> block) {
      return absl::StatusOr<std::unique_ptr<BlockRegistration>>(
          registrar.Register(block, FI_SEND | FI_RECV));
    };
  }
  return options;
}

}  // namespace weft::fabric
