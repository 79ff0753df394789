#include "protocols/registry.h"

#include <fcntl.h>

#include <utility>

#include "core/status.h"

namespace weft {

Registry::Registry(const fabric::Rails& rails, size_t own_rails, Access access,
                   const Settings& settings, Log& log)
    : rails_(rails), own_rails_(own_rails), log_(log) {
  if ((access.to_host & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0 &&
      !rails.front()->data().registrar().local_access_needs_registration()) {
    // Every address but null.
    unregistered_.start = 1;
    unregistered_.end = UINTPTR_MAX;
    return;
  }
  for (const auto& rail : rails) {
    fabric::Registrar& registrar = rail->data().registrar();
    const bool share =
        access.may_share_keys && registrar.pins_memory() && !settings.mr_cache_disable;
    caches_.push_back(std::make_unique<Caches>(registrar, access, share));
  }
}

absl::StatusOr<std::unique_ptr<Registration>> Registry::Register(
    std::span<std::byte> bytes, std::optional<fabric::OnGpu> on_gpu) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  auto registration =
      std::make_unique<Registration>(Registration{start, start + bytes.size(), this});
  if (bytes.empty()) return registration;
  if (on_gpu) {
    registration->gpu = on_gpu->gpu;
    WEFT_RETURN_IF_ERROR(KeepDmaBuf(*on_gpu));
  }
  registration->claims.reserve(caches_.size());
  for (size_t rail = 0; rail < caches_.size(); ++rail) {
    auto claim = ClaimOn(rail, bytes, on_gpu);
    if (claim.ok()) {
      registration->claims.push_back(*std::move(claim));
    } else if (rail < own_rails_) {
      return claim.status();
    } else {
      log_.Alert(absl::StrCat("some buffers cannot fail over to the standby ",
                              rails_.back()->nic().name, ": ", claim.status().message()));
    }
  }
  return registration;
}

// The caller closes its file descriptor at once, but an endpoint reset registers the memory again.
// All rails share one duplicate, since file descriptors are limited.
absl::Status Registry::KeepDmaBuf(fabric::OnGpu& on_gpu) const {
  if (!on_gpu.dma_buf || !rails_.front()->data().registrar().binds_to_endpoint()) {
    return absl::OkStatus();
  }
  FileDescriptor kept(fcntl(on_gpu.dma_buf->descriptor, F_DUPFD_CLOEXEC, 0));
  if (!kept.valid()) return absl::ErrnoToStatus(errno, "cannot keep the dma-buf's descriptor");
  on_gpu.dma_buf->descriptor = kept.get();
  on_gpu.kept_descriptor = std::make_shared<const FileDescriptor>(std::move(kept));
  return absl::OkStatus();
}

absl::StatusOr<fabric::RegionCache::Claim> Registry::ClaimOn(
    size_t rail, std::span<std::byte> bytes, const std::optional<fabric::OnGpu>& on_gpu) {
  if (!on_gpu) return caches_[rail]->of_host.Acquire(bytes);
  const fabric::Nic& nic = rails_[rail]->nic();
  if (on_gpu->dma_buf ? nic.abilities.dma_buf : nic.abilities.gpu_pointers) {
    return caches_[rail]->of_gpu.Acquire(bytes, on_gpu);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      nic.name, " does not take GPU memory ", on_gpu->dma_buf ? "as a dma-buf" : "by its address"));
}

absl::Status Registry::Deregister(std::unique_ptr<Registration> registration) {
  absl::Status status;
  for (fabric::RegionCache::Claim& claim : registration->claims) status.Update(claim.Release());
  return status;
}

}  // namespace weft
