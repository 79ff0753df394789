#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext.h>

#include <optional>
#include <string>

#include "fabric/library.h"

// libfabric's objects as they are opened, in the reverse of their closing order.

namespace weft::fabric {

// An endpoint's name in the provider's own format: opaque bytes.
struct Address {
  static constexpr size_t kLongest = 63;
  std::string bytes;
};

// Closes a domain under the process-wide lock that opening one takes too.
struct DomainCloser {
  void operator()(fid_domain* domain) const;
};

// What the endpoints on one NIC share.
struct DomainObjects {
  // `shared_receive_queue` must be as in the options of its endpoints.
  static absl::StatusOr<DomainObjects> Open(const Library& library, fi_info& info,
                                            size_t queue_size, fi_cq_format format,
                                            bool shared_receive_queue = false);
  // Before any endpoint.
  absl::Status OpenEventQueue(const Library& library);
  // As fi_cq_readerr.
  ssize_t ReadError(fi_cq_err_entry& entry);

  Fid<fid_fabric> fabric;
  // Null unless it has been opened.
  Fid<fid_eq> events;
  std::unique_ptr<fid_domain, DomainCloser> domain;
  Fid<fid_cq> queue;
  // Operations whose completions have yet to be read from it.
  size_t pending = 0;
  // A receive has failed for another reason than its cancellation or its size.
  bool receive_broken = false;
};

struct EndpointOptions {
  uint32_t traffic_class = FI_TC_UNSPEC;
  // The most entries of its transmit and receive queues.
  size_t queue_size = SIZE_MAX;
  bool without_shared_memory = false;
  // A CUDA call on the data path could wait for a kernel, which is waiting for the data.
  bool without_cuda_calls = false;
  // Where the NIC has one.
  bool shared_receive_queue = false;
  // One of efa's, which ask that each 128 bytes land in order.
  std::optional<int> order;
};

// An enabled endpoint. Its address vector is its own, as efa in 1.22 binds one to no second.
struct EndpointObjects {
  static absl::StatusOr<EndpointObjects> Open(const Library& library, fi_info& info,
                                              const DomainObjects& domain,
                                              const EndpointOptions& options = {});

  absl::StatusOr<Address> Name(const Library& library) const;

  // Nothing if the provider does not know the option.
  template <typename T>
  std::optional<T> Option(int name) const {
    T value{};
    size_t size = sizeof(value);
    if (fi_getopt(&endpoint->fid, FI_OPT_ENDPOINT, name, &value, &size) != 0) return std::nullopt;
    return value;
  }
  // For a provider that may.
  bool EmulatesWrites() const { return Option<bool>(FI_OPT_EFA_EMULATED_WRITE).value_or(true); }

  // Why the provider has refused those options, if it has.
  absl::Status without_cuda_calls;
  absl::Status order;

  Fid<fid_av> vector;
  Fid<fid_ep> endpoint;
};

}  // namespace weft::fabric
