// For LD_PRELOAD. Soft-RoCE treats libfabric's retry count as infinite, whereas a NIC gives up.
// With a lower count, a queue pair on a cut wire fails after a few seconds, as on a NIC.

#include <dlfcn.h>
#include <infiniband/verbs.h>

// NOLINTNEXTLINE(readability-identifier-naming): libibverbs has named it
extern "C" [[gnu::visibility("default")]] int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr,
                                                            int attr_mask) {
  // Not RTLD_NEXT, which misses a library that was opened with RTLD_LOCAL.
  static const auto real = reinterpret_cast<decltype(&ibv_modify_qp)>(
      dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD), "ibv_modify_qp"));
  if ((attr_mask & IBV_QP_RETRY_CNT) != 0) attr->retry_cnt = 2;
  return real(qp, attr, attr_mask);
}
