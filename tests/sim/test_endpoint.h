#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/non_movable.h"
#include "fabric/ofi/fid.h"

// Plain libfabric, for the simulator's own tests. A setup call that fails throws.

namespace weft::sim {

using fabric::Fid;
using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

inline constexpr uint64_t kAllAccess =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

struct EndpointConfig {
  uint64_t caps = FI_MSG | FI_RMA;
  uint64_t mode = FI_CONTEXT | FI_CONTEXT2;
  int mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  uint64_t msg_order = 0;
  size_t endpoint_queue_size = 0;
  size_t completion_queue_size = 0;
  size_t memory_size = size_t{64} << 10;
  int nic = 0;
};

// Calls fi_getinfo. Returns null if no entry matches.
Info QueryInfo(const EndpointConfig& config);

// An enabled endpoint with its fabric, domain, CQ and AV, and some registered memory.
struct TestEndpoint : NonMovable {
  explicit TestEndpoint(const EndpointConfig& config = {});
  ~TestEndpoint() { Close(); }

  Fid<fid_ep> OpenEndpoint() const;
  // Does not bind the MR to the endpoint, even under FI_MR_ENDPOINT.
  Fid<fid_mr> RegisterUnbound(std::span<std::byte> bytes, uint64_t access) const;
  Fid<fid_mr> Register(std::span<std::byte> bytes, uint64_t access) const;
  fi_addr_t InsertAddress(fid_ep& peer) const;
  // Closes the endpoint and the MR, in the order that the provider requires.
  void Close();

  bool HasMrMode(int mr_mode) const { return (info->domain_attr->mr_mode & mr_mode) != 0; }
  void* descriptor() const { return fi_mr_desc(mr.get()); }
  uint64_t key() const { return fi_mr_key(mr.get()); }
  uint64_t RemoteAddress(size_t offset) const;
  // Returns an operation context that has not been used yet.
  void* NextContext() { return &contexts.at(contexts_used++); }

  // Each posts one operation, with a fresh context. Offsets are into `memory`.
  ssize_t Send(fi_addr_t to, size_t offset, size_t size);
  ssize_t Receive(size_t offset, size_t size);
  ssize_t Write(fi_addr_t to, size_t size, uint64_t address, uint64_t remote_key,
                uint64_t flags = FI_DELIVERY_COMPLETE, uint64_t data = 0);

  // Reads the CQ once. A success is returned as an error entry whose `err` is 0.
  std::optional<fi_cq_err_entry> Poll() const;

  Info info_list;
  fi_info* info;
  std::vector<std::byte> memory;
  std::vector<fi_context2> contexts;
  size_t contexts_used = 0;
  Fid<fid_fabric> fabric;
  Fid<fid_domain> domain;
  Fid<fid_cq> cq;
  Fid<fid_av> av;
  Fid<fid_ep> endpoint;
  Fid<fid_mr> mr;
};

}  // namespace weft::sim
