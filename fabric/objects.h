#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext.h>

#include <optional>
#include <string>

#include "fabric/library.h"

// Owners of libfabric objects. Members are declared in opening order, and so close in reverse.

namespace weft::fabric {

// An endpoint's name in the provider's own format: opaque bytes.
struct Address {
  static constexpr size_t kLongest = 63;
  std::string bytes;
};

// Closes a domain under the process-wide lock that also covers opening a domain.
struct DomainCloser {
  void operator()(fid_domain* domain) const;
};

// A fabric, domain and CQ, which the endpoints on one NIC can share.
struct DomainObjects {
  // `shared_receive_queue` must match the EndpointOptions of the domain's endpoints.
  static absl::StatusOr<DomainObjects> Open(const Library& library, fi_info& info,
                                            size_t queue_size, fi_cq_format format,
                                            bool shared_receive_queue = false);
  // Call before opening any endpoint.
  absl::Status OpenEventQueue(const Library& library);
  // Calls fi_cq_readerr, and updates `receive_failed`.
  ssize_t ReadError(fi_cq_err_entry& entry);

  Fid<fid_fabric> fabric;
  // Null until OpenEventQueue.
  Fid<fid_eq> events;
  std::unique_ptr<fid_domain, DomainCloser> domain;
  Fid<fid_cq> queue;
  // Posted operations whose completions have not been read from the CQ yet.
  size_t pending = 0;
  // A receive has failed with an error other than FI_ECANCELED or FI_ETRUNC.
  bool receive_broken = false;
};

struct EndpointOptions {
  uint32_t traffic_class = FI_TC_UNSPEC;
  // Caps the size of the transmit and receive queues.
  size_t queue_size = SIZE_MAX;
  bool without_shared_memory = false;
  // A CUDA call on the data path could deadlock with a kernel that is waiting for the data.
  bool without_cuda_calls = false;
  // Uses a shared receive queue if the NIC supports one.
  bool shared_receive_queue = false;
  // An efa endpoint option that requests in-order delivery of each aligned 128 bytes.
  std::optional<int> order;
};

// An enabled endpoint with its own AV, because efa in 1.22 cannot bind an AV to two endpoints.
struct EndpointObjects {
  static absl::StatusOr<EndpointObjects> Open(const Library& library, fi_info& info,
                                              const DomainObjects& domain,
                                              const EndpointOptions& options = {});

  absl::StatusOr<Address> Name(const Library& library) const;

  // Returns nullopt if the provider does not know the option.
  template <typename T>
  std::optional<T> Option(int name) const {
    T value{};
    size_t size = sizeof(value);
    if (fi_getopt(&endpoint->fid, FI_OPT_ENDPOINT, name, &value, &size) != 0) return std::nullopt;
    return value;
  }
  // Meaningful only if ProviderProfile::may_emulate_writes is set.
  bool EmulatesWrites() const { return Option<bool>(FI_OPT_EFA_EMULATED_WRITE).value_or(true); }

  // The results of setting the corresponding EndpointOptions. Open does not fail on these errors.
  absl::Status without_cuda_calls;
  absl::Status order;

  Fid<fid_av> vector;
  Fid<fid_ep> endpoint;
};

}  // namespace weft::fabric
