#include "tests/sim/provider/personality.h"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <array>

namespace weft::sim {
namespace {

constexpr size_t kGiB = size_t{1} << 30;
constexpr uint64_t kGigabit = 1'000'000'000;
constexpr uint64_t kUntaggedCaps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE |
                                   FI_REMOTE_READ | FI_REMOTE_WRITE | FI_LOCAL_COMM |
                                   FI_REMOTE_COMM;
constexpr uint64_t kTaggedCaps = kUntaggedCaps | FI_TAGGED | FI_DIRECTED_RECV;
constexpr int kVerbsMrMode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

constexpr Personality kEfa = {
    .name = "efa",
    .family = Family::kEfa,
    .provider = "efa",
    .fabric = "efa",
    .domain_prefix = "rdmap",
    .bits_per_second = 100 * kGigabit,
    .address_format = FI_ADDR_EFA,
    .address_size = 32,
    .caps = kTaggedCaps,
    .required_mr_mode = kVerbsMrMode,
    .mr_mode_if_offered = FI_MR_LOCAL,
    .orders_if_asked = FI_ORDER_SAS,
    .inject_size = 4096,
    .rma_inject_size = 4096,
    .largest_message = SIZE_MAX,
    .largest_rma = SIZE_MAX,
    .most_parts = 4,
    .transmit_size = 4096,
    .largest_transmit_size = 4096,
    .receive_size = 8192,
    .largest_receive_size = 8192,
    .unreachable_error = FI_ECONNABORTED,
    .efa_options = true,
    .writes_may_complete_early = false,
    .traffic_classes = 2,
};

constexpr Personality EmulatedEfa() {
  Personality efa = kEfa;
  efa.name = "efa-emulated";
  efa.emulates_rma = true;
  efa.writes_may_complete_early = true;
  return efa;
}

constexpr Personality DirectEfa() {
  Personality efa = kEfa;
  efa.name = efa.fabric = "efa-direct";
  efa.caps = kUntaggedCaps;
  efa.mode = FI_CONTEXT2;
  efa.required_mr_mode |= FI_MR_LOCAL;
  efa.tag_bits = 0;
  efa.orders_if_asked = 0;
  efa.inject_size = 32;
  efa.rma_inject_size = 0;
  efa.largest_message = 8192;
  efa.largest_rma = kGiB;
  efa.most_parts = 2;
  efa.copies_aside_below = 0;
  efa.bare = true;
  return efa;
}

constexpr Personality kCxi = {
    .name = "cxi",
    .family = Family::kCxi,
    .provider = "cxi",
    .fabric = "cxi",
    .domain_prefix = "cxi",
    .bits_per_second = 200 * kGigabit,
    .address_format = FI_ADDR_CXI,
    .address_size = 8,
    .caps = kTaggedCaps | FI_ATOMIC,
    .required_mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED,
    .mr_mode_if_offered = FI_MR_PROV_KEY,
    .provider_key_size = 8,
    .cq_data_size = 8,
    .tag_bits = 48,
    .orders_if_asked = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_RMA_WAW,
    .inject_size = 192,
    .rma_inject_size = 192,
    .largest_message = 4 * kGiB - 1,
    .largest_rma = 4 * kGiB - 1,
    .most_parts = 1,
    .transmit_size = 1024,
    .largest_transmit_size = 16384,
    .receive_size = 1024,
    .largest_receive_size = 15360,
    .most_bytes_aside = size_t{36} << 20,
    .unreachable_error = FI_EHOSTUNREACH,
    .no_cuda_error = FI_EOPNOTSUPP,
    .writes_with_immediate = false,
    .registers_empty_ranges = true,
    .asks_cuda = true,
    .traffic_classes = 5,
};

constexpr Personality kVerbs = {
    .name = "verbs",
    .family = Family::kVerbs,
    .provider = "ofi_rxm",
    .core = "verbs",
    .fabric = "IB-0xfe80000000000000",
    .domain_prefix = "mlx5_",
    .bits_per_second = 200 * kGigabit,
    .address_format = FI_SOCKADDR_IN,
    .address_size = 16,
    .caps = kTaggedCaps,
    .required_mr_mode = kVerbsMrMode,
    .mr_mode_if_offered = FI_MR_LOCAL,
    .orders_always = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_SAW | FI_ORDER_RAW,
    // The NIC's inline size, less ofi_rxm's header.
    .inject_size = 192,
    .rma_inject_size = 192,
    .largest_message = kGiB,
    .largest_rma = kGiB,
    .most_parts = 4,
    .transmit_size = 2048,
    .largest_transmit_size = 16384,
    .receive_size = 2048,
    .largest_receive_size = 65536,
    .unreachable_error = FI_EIO,
    .connects = true,
    .honours_delivery_complete = false,
    .copies_with_cuda = true,
};

constexpr std::array kPersonalities = {kEfa, EmulatedEfa(), DirectEfa(), kCxi, kVerbs};

}  // namespace

const Personality* FindPersonality(std::string_view name) {
  for (const Personality& personality : kPersonalities) {
    if (name == personality.name) return &personality;
  }
  return nullptr;
}

}  // namespace weft::sim
