#include "tests/sim/provider/events.h"

#include "tests/sim/provider/objects.h"

namespace weft::sim {
namespace {

ssize_t ReadEventError(fid_eq* handle, fi_eq_err_entry* entry, uint64_t) {
  auto& queue = static_cast<EventQueue&>(*handle);
  if (queue.errors == 0) return -FI_EAGAIN;
  --queue.errors;
  entry->err = entry->prov_errno = FI_EIO;
  return sizeof(*entry);
}

int CloseEventQueue(fid* handle) { return CloseUnused<EventQueue>(handle, "an event queue"); }

constexpr fi_ops kEventQueueBase = {sizeof(fi_ops), Locked<CloseEventQueue>, NotSimulated,
                                    NotSimulated, NotSimulated};
constexpr fi_ops_eq kEventQueueOperations = {sizeof(fi_ops_eq), NotSimulated,
                                             Locked<ReadEventError>, NotSimulated, NotSimulated};

}  // namespace

int OpenEventQueue(fid_fabric* fabric, fi_eq_attr*, fid_eq** out, void* context) {
  auto queue = std::make_unique<EventQueue>();
  queue->ops = Table(kEventQueueOperations);
  queue->fabric = UseOf(static_cast<Fabric&>(*fabric));
  return HandOut(std::move(queue), {FI_CLASS_EQ, context, Table(kEventQueueBase)}, out);
}

}  // namespace weft::sim
