// Protection domains, and the memory regions and address handles in them.

#include <sys/mman.h>

#include <span>

#include "tests/soft_efa/verbs/context.h"

#undef ibv_reg_mr

namespace weft::soft_efa::verbs {
namespace {

unsigned SupportedAccess() {
  unsigned access = IBV_ACCESS_LOCAL_WRITE;
  if (DeviceModel().reads) access |= IBV_ACCESS_REMOTE_READ;
  if (DeviceModel().writes) access |= IBV_ACCESS_REMOTE_WRITE;
  return access;
}

// Like pinning, this faults the pages in, and fails if they lack the access permission.
bool Populate(void* start, size_t length, bool writable) {
  // MADV_POPULATE_READ and MADV_POPULATE_WRITE, which are newer than the toolchain's headers.
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % static_cast<size_t>(getpagesize());
  return madvise(static_cast<char*>(start) - into_page, length + into_page,
                 writable ? kPopulateWrite : kPopulateRead) == 0;
}

}  // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Reply reply = Context::Of(context).Call({.opcode = Opcode::kAllocPd});
  if (reply.error != 0) return FailWith(reply.error);
  return new ibv_pd{context, reply.object};
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return Context::Of(pd->context).Destroy(pd, Opcode::kDeallocPd, pd->handle);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  const auto address = reinterpret_cast<uint64_t>(addr);
  access &= ~unsigned{IBV_ACCESS_OPTIONAL_RANGE};
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  if ((access & ~SupportedAccess()) != 0 || iova != address) return FailWith(EOPNOTSUPP);
  if (length == 0 || ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && !writable))
    return FailWith(EINVAL);
  if (!Populate(addr, length, writable)) return FailWith(EFAULT);
  const Reply reply = Context::Of(pd->context)
                          .Call({.opcode = Opcode::kRegMr,
                                 .domain = pd->handle,
                                 .address = address,
                                 .length = length,
                                 .access = access});
  if (reply.error != 0) return FailWith(reply.error);
  const uint32_t key = reply.object;
  return new ibv_mr{pd->context, pd, addr, length, key, key, key};
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uint64_t>(addr),
                          static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return FailWith(EOPNOTSUPP);
}

int ibv_dereg_mr(ibv_mr* mr) {
  return Context::Of(mr->context).Destroy(mr, Opcode::kDeregMr, mr->handle);
}

int efadv_query_mr(ibv_mr*, efadv_mr_attr*, uint32_t) { return EOPNOTSUPP; }

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  const std::span gid(attr->grh.dgid.raw);
  const NicName peer = NicName::FromGid(gid.data());
  if (!std::ranges::equal(peer.ToGid(), gid) || peer.index >= DeviceModel().nics) {
    return FailWith(EINVAL);
  }
  const Reply reply = Context::Of(pd->context)
                          .Call({.opcode = Opcode::kCreateAh, .domain = pd->handle, .nic = peer});
  if (reply.error != 0) return FailWith(reply.error);
  return new ibv_ah{pd->context, pd, reply.object};
}

int ibv_destroy_ah(ibv_ah* ah) {
  return Context::Of(ah->context).Destroy(ah, Opcode::kDestroyAh, ah->handle);
}

int efadv_query_ah(ibv_ah* ibvah, efadv_ah_attr* attr, uint32_t inlen) {
  CopyOut({.ahn = static_cast<uint16_t>(ibvah->handle)}, attr, inlen);
  return 0;
}

}  // extern "C"

}  // namespace weft::soft_efa::verbs
