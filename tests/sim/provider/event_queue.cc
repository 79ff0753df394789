#include "tests/sim/provider/event_queue.h"

#include "tests/sim/provider/objects.h"

namespace weft::sim {
namespace {

ssize_t ReadEventError(fid_eq* handle, fi_eq_err_entry* entry, uint64_t) {
  auto& eq = static_cast<EventQueue&>(*handle);
  if (eq.errors == 0) return -FI_EAGAIN;
  --eq.errors;
  entry->err = entry->prov_errno = FI_EIO;
  return sizeof(*entry);
}

int CloseEventQueue(fid* handle) { return CloseUnused<EventQueue>(handle, "an event queue"); }

constexpr fi_ops kEqFidOps = {sizeof(fi_ops), Locked<CloseEventQueue>, NotSimulated, NotSimulated,
                              NotSimulated};
constexpr fi_ops_eq kEqOps = {sizeof(fi_ops_eq), NotSimulated, Locked<ReadEventError>, NotSimulated,
                              NotSimulated};

}  // namespace

int OpenEventQueue(fid_fabric* fabric, fi_eq_attr*, fid_eq** out, void* context) {
  auto eq = std::make_unique<EventQueue>();
  eq->ops = MutableOps(kEqOps);
  eq->fabric = UseOf(static_cast<Fabric&>(*fabric));
  return ReturnFid(std::move(eq), {FI_CLASS_EQ, context, MutableOps(kEqFidOps)}, out);
}

}  // namespace weft::sim
