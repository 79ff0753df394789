#include "tests/sim/provider/info.h"

#include <dlfcn.h>

#include <cstring>
#include <string>

#include "tests/sim/provider/objects.h"

namespace weft::sim {
namespace {

constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
constexpr uint64_t kRmaDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr int kEveryMrMode =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

std::string DomainName(int nic) { return Rules().domain_prefix + std::to_string(nic); }

// libfabric closes a fid_nic with its fi_info, and copies it with FI_DUP.
struct Nic : fid_nic, Pinned {
  using Handle = fid_nic;

  std::string name;
  fi_device_attr device{};
  fi_bus_attr bus{};
  fi_link_attr link{};
};

fid_nic* MakeNic(std::string name);

int CloseNic(fid* handle) {
  const std::unique_ptr<Nic> owned(&As<Nic>(handle));
  return 0;
}

int CommandNic(fid* handle, int command, void* copy) {
  if (command != FI_DUP) return -FI_ENOSYS;
  *static_cast<fid_nic**>(copy) = MakeNic(As<Nic>(handle).name);
  return 0;
}

fid_nic* MakeNic(std::string name) {
  static constexpr fi_ops kBase = {sizeof(fi_ops), CloseNic, NotSimulated, CommandNic};
  auto nic = std::make_unique<Nic>();
  nic->fid = {FI_CLASS_NIC, nullptr, Table(kBase)};
  nic->name = std::move(name);
  nic->device.name = nic->name.data();
  nic->link = {.mtu = 4096, .speed = Rules().bits_per_second, .state = FI_LINK_UP};
  nic->device_attr = &nic->device;
  nic->bus_attr = &nic->bus;
  nic->link_attr = &nic->link;
  return nic.release();
}

// Allocates through the loaded libfabric, whose structs may be longer than those of our headers.
fi_info* AllocateInfo() {
  static const auto kDuplicate = reinterpret_cast<decltype(&fi_dupinfo)>(
      dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), "fi_dupinfo"));
  return kDuplicate(nullptr);
}

template <typename Attributes>
Attributes OrBlank(const Attributes* attributes) {
  return attributes != nullptr ? *attributes : Attributes{};
}

// The caller's hints, with defaults for missing attributes. Null hints accept every mode.
struct Wishes {
  explicit Wishes(const fi_info* hints)
      : info(hints != nullptr ? *hints : fi_info{.mode = FI_CONTEXT2}),
        transmit(OrBlank(info.tx_attr)),
        receive(OrBlank(info.rx_attr)),
        endpoint(OrBlank(info.ep_attr)),
        domain(OrBlank(info.domain_attr)) {
    if (info.domain_attr == nullptr) domain.mr_mode = kEveryMrMode;
  }

  fi_info info;
  fi_tx_attr transmit;
  fi_rx_attr receive;
  fi_ep_attr endpoint;
  fi_domain_attr domain;
};

// Primary caps are granted only on request, each with all its directions unless some are named.
uint64_t CapsFor(uint64_t asked) {
  if (asked == 0) return Rules().caps;
  uint64_t caps = asked | FI_LOCAL_COMM | FI_REMOTE_COMM;
  if ((asked & (FI_MSG | FI_TAGGED)) != 0 && (asked & kMessageDirections) == 0) {
    caps |= kMessageDirections;
  }
  if ((asked & (FI_RMA | FI_ATOMIC)) != 0 && (asked & kRmaDirections) == 0) caps |= kRmaDirections;
  return caps;
}

size_t LargestTransfer(uint64_t caps) {
  return (caps & FI_RMA) != 0 ? Rules().largest_rma : Rules().largest_message;
}

int MrModeFor(const Wishes& wishes) {
  const int for_gpus = (wishes.info.caps & FI_HMEM) != 0 && !Rules().asks_cuda ? FI_MR_HMEM : 0;
  return Rules().required_mr_mode | for_gpus | (Rules().mr_mode_if_offered & wishes.domain.mr_mode);
}

bool CanMeet(const Wishes& wishes) {
  const Personality& rules = Rules();
  const uint64_t orders = wishes.transmit.msg_order | wishes.receive.msg_order;
  const uint32_t format = wishes.info.addr_format;
  return (wishes.info.caps & ~Caps()) == 0 && (rules.mode & ~wishes.info.mode) == 0 &&
         (MrModeFor(wishes) & ~wishes.domain.mr_mode) == 0 &&
         (orders & ~(rules.orders_always | rules.orders_if_asked)) == 0 &&
         (format == FI_FORMAT_UNSPEC || format == rules.address_format) &&
         (wishes.endpoint.type == FI_EP_UNSPEC || wishes.endpoint.type == FI_EP_RDM) &&
         wishes.endpoint.max_msg_size <= LargestTransfer(CapsFor(wishes.info.caps)) &&
         wishes.domain.cq_data_size <= rules.cq_data_size &&
         wishes.transmit.inject_size <= rules.inject_size &&
         wishes.transmit.size <= rules.largest_transmit_size &&
         wishes.receive.size <= rules.largest_receive_size &&
         std::max(wishes.transmit.iov_limit, wishes.receive.iov_limit) <= rules.most_parts &&
         wishes.transmit.rma_iov_limit <= 1;
}

void DescribeQueues(const Wishes& wishes, fi_info& info) {
  const Personality& rules = Rules();
  fi_tx_attr& transmit = *info.tx_attr;
  fi_rx_attr& receive = *info.rx_attr;
  transmit.caps = info.caps & ~(FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV);
  receive.caps = info.caps & ~(FI_SEND | FI_READ | FI_WRITE);
  transmit.mode = receive.mode = rules.mode;
  transmit.msg_order = receive.msg_order = rules.orders_always | wishes.transmit.msg_order;
  transmit.iov_limit = receive.iov_limit = rules.most_parts;
  transmit.op_flags = wishes.transmit.op_flags;
  if (!rules.honours_delivery_complete) transmit.op_flags &= ~FI_DELIVERY_COMPLETE;
  transmit.inject_size = rules.inject_size;
  transmit.rma_iov_limit = 1;
  transmit.size = wishes.transmit.size != 0 ? wishes.transmit.size : rules.transmit_size;
  receive.size = wishes.receive.size != 0 ? wishes.receive.size : rules.receive_size;
}

void DescribeDomain(const Wishes& wishes, fi_domain_attr& domain) {
  domain.threading =
      wishes.domain.threading != FI_THREAD_UNSPEC ? wishes.domain.threading : FI_THREAD_SAFE;
  domain.control_progress = domain.data_progress = FI_PROGRESS_MANUAL;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = FI_AV_TABLE;
  domain.mr_mode = MrModeFor(wishes);
  domain.mr_key_size = (domain.mr_mode & FI_MR_PROV_KEY) != 0 ? Rules().provider_key_size : 4;
  domain.cq_data_size = Rules().cq_data_size;
  domain.mr_iov_limit = 1;
  domain.caps = FI_LOCAL_COMM | FI_REMOTE_COMM;
}

fi_info* Describe(const Wishes& wishes, int nic) {
  const Personality& rules = Rules();
  fi_info* info = AllocateInfo();
  info->caps = CapsFor(wishes.info.caps);
  info->mode = rules.mode;
  info->addr_format = rules.address_format;
  info->nic = MakeNic(DomainName(nic));
  DescribeQueues(wishes, *info);
  DescribeDomain(wishes, *info->domain_attr);
  info->domain_attr->name = strdup(DomainName(nic).c_str());
  info->ep_attr->type = FI_EP_RDM;
  info->ep_attr->max_msg_size = LargestTransfer(info->caps);
  info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = 1;
  if (rules.tag_bits != 0) {
    info->ep_attr->mem_tag_format = 0xaaaaaaaaaaaaaaaa >> (64 - rules.tag_bits);
  }
  info->fabric_attr->name = strdup(rules.fabric);
  // libfabric adds our own name.
  if (rules.core != nullptr) info->fabric_attr->prov_name = strdup(rules.core);
  return info;
}

}  // namespace

int GetInfo(uint32_t, const char*, const char*, uint64_t, const fi_info* hints, fi_info** out) {
  const Wishes wishes(hints);
  if ((wishes.info.caps & FI_HMEM) != 0) TheWorld().gpus = cuda::DriverIfLoaded();
  if (!CanMeet(wishes)) return -FI_ENODATA;
  for (int nic = 0; nic < TheWorld().nic_count; ++nic) {
    *out = Describe(wishes, nic);
    out = &(*out)->next;
  }
  return 0;
}

std::optional<int> NicOfDomain(const char* name) {
  for (int nic = 0; name != nullptr && nic < TheWorld().nic_count; ++nic) {
    if (DomainName(nic) == name) return nic;
  }
  return std::nullopt;
}

}  // namespace weft::sim
