#include "tests/sim/test_endpoint.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace weft::sim {
namespace {

constexpr size_t kContexts = 1024;

template <typename Function>
Function* Symbol(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment
  static void* const kLibrary = dlopen(std::getenv("WEFT_LIBFABRIC"), RTLD_NOW | RTLD_LOCAL);
  // Prefers the symbol version whose struct layouts match our headers.
  void* symbol = dlvsym(kLibrary, name, "FABRIC_1.7");
  return reinterpret_cast<Function*>(symbol != nullptr ? symbol : dlsym(kLibrary, name));
}

void ExpectReturn(const char* call, int code, int expected = 0) {
  if (code != expected) throw std::runtime_error(call + (" returned " + std::to_string(code)));
}

template <typename T, typename Open>
Fid<T> OpenFid(const char* call, Open open) {
  T* object = nullptr;
  ExpectReturn(call, open(&object));
  return Fid<T>(object);
}

}  // namespace

Info QueryInfo(const EndpointConfig& config) {
  fi_tx_attr transmit{.msg_order = config.msg_order, .size = config.endpoint_queue_size};
  fi_rx_attr receive{.msg_order = config.msg_order, .size = config.endpoint_queue_size};
  fi_ep_attr endpoint{.type = FI_EP_RDM};
  fi_domain_attr domain{.mr_mode = config.mr_mode};
  const fi_info hints{.caps = config.caps,
                      .mode = config.mode,
                      .tx_attr = &transmit,
                      .rx_attr = &receive,
                      .ep_attr = &endpoint,
                      .domain_attr = &domain};
  fi_info* entries = nullptr;
  const int code = Symbol<decltype(fi_getinfo)>("fi_getinfo")(
      FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), nullptr, nullptr, 0, &hints, &entries);
  return {code == 0 ? entries : nullptr, Symbol<decltype(fi_freeinfo)>("fi_freeinfo")};
}

TestEndpoint::TestEndpoint(const EndpointConfig& config)
    : info_list(QueryInfo(config)),
      info(info_list.get()),
      memory(config.memory_size),
      contexts(kContexts) {
  for (int nic = 0; nic < config.nic && info != nullptr; ++nic) info = info->next;
  if (info == nullptr) throw std::runtime_error("no NIC matches the config");
  fabric = OpenFid<fid_fabric>("fi_fabric", [&](auto out) {
    return Symbol<decltype(fi_fabric)>("fi_fabric")(info->fabric_attr, out, nullptr);
  });
  domain = OpenFid<fid_domain>(
      "fi_domain", [&](auto out) { return fi_domain(fabric.get(), info, out, nullptr); });
  fi_cq_attr cq_attributes{.size = config.completion_queue_size, .format = FI_CQ_FORMAT_DATA};
  cq = OpenFid<fid_cq>("fi_cq_open", [&](auto out) {
    return fi_cq_open(domain.get(), &cq_attributes, out, nullptr);
  });
  fi_av_attr table{.type = FI_AV_TABLE};
  av = OpenFid<fid_av>("fi_av_open",
                       [&](auto out) { return fi_av_open(domain.get(), &table, out, nullptr); });
  endpoint = OpenEndpoint();
  mr = Register(memory, kAllAccess);
}

Fid<fid_ep> TestEndpoint::OpenEndpoint() const {
  auto opened = OpenFid<fid_ep>(
      "fi_endpoint", [&](auto out) { return fi_endpoint(domain.get(), info, out, nullptr); });
  ExpectReturn("fi_ep_bind", fi_ep_bind(opened.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
  ExpectReturn("fi_ep_bind", fi_ep_bind(opened.get(), &av->fid, 0));
  ExpectReturn("fi_enable", fi_enable(opened.get()));
  return opened;
}

Fid<fid_mr> TestEndpoint::RegisterUnbound(std::span<std::byte> bytes, uint64_t access) const {
  return OpenFid<fid_mr>("fi_mr_reg", [&](auto out) {
    return fi_mr_reg(domain.get(), bytes.data(), bytes.size(), access, 0, 0, 0, out, nullptr);
  });
}

Fid<fid_mr> TestEndpoint::Register(std::span<std::byte> bytes, uint64_t access) const {
  Fid<fid_mr> registered = RegisterUnbound(bytes, access);
  if (HasMrMode(FI_MR_ENDPOINT)) {
    ExpectReturn("fi_mr_bind", fi_mr_bind(registered.get(), &endpoint->fid, 0));
    ExpectReturn("fi_mr_enable", fi_mr_enable(registered.get()));
  }
  return registered;
}

fi_addr_t TestEndpoint::InsertAddress(fid_ep& peer) const {
  std::array<char, 64> name{};
  size_t size = name.size();
  ExpectReturn("fi_getname", fi_getname(&peer.fid, name.data(), &size));
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  ExpectReturn("fi_av_insert", fi_av_insert(av.get(), name.data(), 1, &index, 0, nullptr), 1);
  return index;
}

void TestEndpoint::Close() {
  if (HasMrMode(FI_MR_ENDPOINT)) mr.reset();
  endpoint.reset();
  mr.reset();
}

uint64_t TestEndpoint::RemoteAddress(size_t offset) const {
  return (HasMrMode(FI_MR_VIRT_ADDR) ? reinterpret_cast<uintptr_t>(memory.data()) : 0) + offset;
}

ssize_t TestEndpoint::Send(fi_addr_t to, size_t offset, size_t size) {
  return fi_send(endpoint.get(), memory.data() + offset, size, descriptor(), to, NextContext());
}

ssize_t TestEndpoint::Receive(size_t offset, size_t size) {
  return fi_recv(endpoint.get(), memory.data() + offset, size, descriptor(), FI_ADDR_UNSPEC,
                 NextContext());
}

ssize_t TestEndpoint::Write(fi_addr_t to, size_t size, uint64_t address, uint64_t remote_key,
                            uint64_t flags, uint64_t data) {
  const iovec source{memory.data(), size};
  void* own_descriptor = descriptor();
  const fi_rma_iov target{address, size, remote_key};
  const fi_msg_rma message{&source, &own_descriptor, 1, to, &target, 1, NextContext(), data};
  return fi_writemsg(endpoint.get(), &message, flags);
}

std::optional<fi_cq_err_entry> TestEndpoint::Poll() const {
  fi_cq_data_entry entry{};
  const ssize_t count = fi_cq_read(cq.get(), &entry, 1);
  if (count == -FI_EAGAIN) return std::nullopt;
  fi_cq_err_entry result{entry.op_context, entry.flags, entry.len, entry.buf, entry.data};
  if (count != 1) {
    ExpectReturn("fi_cq_readerr", static_cast<int>(fi_cq_readerr(cq.get(), &result, 0)), 1);
  }
  return result;
}

}  // namespace weft::sim
