#include "fabric/objects.h"

#include <rdma/fi_cm.h>

#include <array>

#include "core/status.h"

namespace weft::fabric {

absl::StatusOr<DomainObjects> DomainObjects::Open(const Library& library, fi_info& info,
                                                  size_t queue_size, fi_cq_format format) {
  DomainObjects objects;
  WEFT_ASSIGN_OR_RETURN(objects.fabric, library.OpenFabric(*info.fabric_attr));
  WEFT_ASSIGN_OR_RETURN(objects.domain, library.Make<fid_domain>("fi_domain", [&](auto out) {
    return fi_domain(objects.fabric.get(), &info, out, nullptr);
  }));
  fi_cq_attr queue{.size = queue_size, .format = format, .wait_obj = FI_WAIT_NONE};
  WEFT_ASSIGN_OR_RETURN(objects.queue, library.Make<fid_cq>("fi_cq_open", [&](auto out) {
    return fi_cq_open(objects.domain.get(), &queue, out, nullptr);
  }));
  return objects;
}

absl::StatusOr<EndpointObjects> EndpointObjects::Open(const Library& library, fi_info& info,
                                                      const DomainObjects& domain) {
  EndpointObjects objects;
  fi_av_attr vector{.type = FI_AV_TABLE};
  WEFT_ASSIGN_OR_RETURN(objects.vector, library.Make<fid_av>("fi_av_open", [&](auto out) {
    return fi_av_open(domain.domain.get(), &vector, out, nullptr);
  }));
  WEFT_ASSIGN_OR_RETURN(objects.endpoint, library.Make<fid_ep>("fi_endpoint", [&](auto out) {
    return fi_endpoint(domain.domain.get(), &info, out, nullptr);
  }));

  fid_ep* endpoint = objects.endpoint.get();
  WEFT_RETURN_IF_ERROR(library.Check(
      "fi_ep_bind of the queue", fi_ep_bind(endpoint, &domain.queue->fid, FI_TRANSMIT | FI_RECV)));
  WEFT_RETURN_IF_ERROR(library.Check("fi_ep_bind of the address vector",
                                     fi_ep_bind(endpoint, &objects.vector->fid, 0)));
  // Within a host efa would go through shm, and so meet all of that provider's faults. A release
  // that does not know the option leaves no choice.
  if (std::string_view(info.fabric_attr->prov_name) == "efa") {
    const bool permitted = false;
    fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted,
              sizeof(permitted));
  }
  WEFT_RETURN_IF_ERROR(library.Check("fi_enable", fi_enable(endpoint)));
  return objects;
}

absl::StatusOr<Address> EndpointObjects::Name(const Library& library) const {
  std::array<char, Address::kLongest> name{};
  size_t size = name.size();
  WEFT_RETURN_IF_ERROR(library.Check("fi_getname", fi_getname(&endpoint->fid, name.data(), &size)));
  return Address{std::string(name.data(), size)};
}

}  // namespace weft::fabric
