#pragma once

#include <rdma/fi_domain.h>

#include <list>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>

#include "core/entry_pool.h"
#include "core/file_descriptor.h"
#include "core/id_pool.h"
#include "fabric/library.h"

namespace weft::fabric {

enum class RemoteKey : uint64_t {};

class Registrar;

// Says that a range is GPU memory.
struct OnGpu {
  // The offset is that of the range's first page.
  struct DmaBuf {
    int descriptor;
    uint64_t offset;
  };

  // CUDA's ordinal.
  int gpu;
  std::optional<DmaBuf> dma_buf;
  // Owns the dma-buf's descriptor, for a region that may be registered again. Without it, the
  // descriptor is borrowed for the call.
  std::shared_ptr<const FileDescriptor> kept_descriptor;
};

struct OpenRegion {
  std::span<std::byte> bytes;
  uint64_t access;
  std::optional<OnGpu> on_gpu;
  // Before the region, so that the key is free again only once that has closed.
  std::optional<IdPool::Lease> own_key;
  Fid<fid_mr> region;
  void* descriptor = nullptr;
  RemoteKey key{};
};
using OpenRegions = std::list<OpenRegion>;

// Memory that is registered with a provider. Must not outlive its Registrar.
class MemoryRegion final : public BlockRegistration {
 public:
  MemoryRegion(Registrar& registrar, OpenRegions::iterator open);
  ~MemoryRegion() override;

  absl::Status Deregister() override;

  // Both can change in the registrar's Rebind, so only its caller's lock makes them safe to read.
  void* descriptor() const { return open_->descriptor; }
  RemoteKey key() const { return open_->key; }
  // What a peer must name to reach `byte`: a pointer or an offset, as the provider wants.
  uint64_t RemoteAddressOf(const std::byte* byte) const {
    return reinterpret_cast<uintptr_t>(byte) - remote_origin_;
  }

 private:
  Registrar& registrar_;
  const OpenRegions::iterator open_;
  bool closed_ = false;
  const uintptr_t remote_origin_;
};

// Registers memory in whichever mode the domain demands. Thread-safe, and one slow registration
// holds up no other.
class Registrar : Pinned {
 public:
  enum class Regions { kAll, kOfHost };
  // Whether a region closes with the endpoint, and has a new key and descriptor with the next. One
  // that the provider binds to its endpoint always does.
  enum class Lifetime { kOfDomain, kOfEndpoint };

  // `endpoint` must be enabled. `keys` has KeyBits, and serves all of the domain's registrars.
  Registrar(const Library& library, int mode, fid_domain& domain, IdPool& keys, fid_ep& endpoint,
            Lifetime lifetime = Lifetime::kOfDomain, uint64_t flags = 0);

  // Beside GPU memory, a provider would ask CUDA about each buffer that has no descriptor.
  static int ModeOf(const fi_info& info) {
    return info.domain_attr->mr_mode | ((info.caps & FI_HMEM) != 0 ? FI_MR_LOCAL : 0);
  }

  // A provider that states no width takes any key.
  static size_t KeyBits(const fi_domain_attr& attributes) {
    return attributes.mr_key_size == 0 ? 32 : 8 * attributes.mr_key_size;
  }

  // Whether host memory needs a descriptor to be sent from or received into.
  bool local_access_needs_registration() const { return (mode_ & FI_MR_LOCAL) != 0; }
  // Otherwise a registration is only an entry in a table, and costs less than finding one to share.
  bool pins_memory() const { return (mode_ & (FI_MR_LOCAL | FI_MR_ALLOCATED)) != 0; }

  // `access` is a set of libfabric's FI_SEND, FI_RECV, FI_REMOTE_WRITE and so on.
  absl::StatusOr<std::unique_ptr<MemoryRegion>> Register(std::span<std::byte> bytes,
                                                         uint64_t access,
                                                         const std::optional<OnGpu>& on_gpu = {});

  // Whether a new endpoint means new keys and descriptors.
  bool binds_to_endpoint() const { return lifetime_ == Lifetime::kOfEndpoint; }
  bool rebinds_gpu_memory();
  // To be called before the endpoint closes for good. Closes the regions that are bound to it,
  // which would keep it open, and refuses further ones.
  void ReleaseEndpoint();
  // The same for an endpoint that will be replaced: until Rebind, regions are only noted. False,
  // with nothing changed, while another thread is registering, as that can take seconds.
  [[nodiscard]] bool TryUnbind();
  // Registers them all again, or none. Those in GPU memory can be left for RebindGpuMemory, and
  // must not be used until then.
  absl::Status Rebind(fid_domain& domain, fid_ep& endpoint, Regions which = Regions::kAll);
  absl::Status RebindGpuMemory();

 private:
  friend MemoryRegion;

  absl::Status Open(OpenRegion& open);
  absl::Status OpenUnbound(Regions which);
  absl::Status Close(OpenRegions::iterator open);
  void Unbind();

  const Library& library_;
  const int mode_;
  const Lifetime lifetime_;
  // For each registration.
  const uint64_t flags_;
  IdPool& keys_;

  // Shared by whoever opens or closes a region; exclusive to whoever changes the endpoint.
  std::shared_mutex endpoint_mutex_;
  fid_domain* domain_;
  // Used only where regions are bound. Null while there is none.
  fid_ep* endpoint_;
  bool released_ = false;

  Mutex regions_mutex_;
  size_t gpu_regions_ ABSL_GUARDED_BY(regions_mutex_) = 0;
  OpenRegions regions_ ABSL_GUARDED_BY(regions_mutex_);
};

// Options for a pool whose entries can be sent from and received into, with DescriptorOf.
PoolOptions MessagePoolOptions(Registrar& registrar, PoolOptions options);

template <typename Handle>
void* DescriptorOf(const Handle& entry) {
  const auto* region = static_cast<const MemoryRegion*>(entry.registration());
  return region == nullptr ? nullptr : region->descriptor();
}

}  // namespace weft::fabric
