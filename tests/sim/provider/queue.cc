#include "tests/sim/provider/queue.h"

#include <cstdio>
#include <cstring>

#include "tests/sim/provider/closing.h"
#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/context.h"
#include "tests/sim/provider/delivery.h"

// Defined in interposers.cc, so that a loop that only polls still advances virtual time.
extern "C" [[gnu::weak, gnu::visibility("default")]] void weft_sim_before_poll();

namespace weft::sim {
namespace {

constexpr size_t kUsualCapacity = 1024;

// Each format is a prefix of the next.
size_t EntrySize(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_MSG:
      return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
      return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
      return sizeof(fi_cq_tagged_entry);
    default:
      return sizeof(fi_cq_entry);
  }
}

Completion TakeOldest(Queue& queue) {
  const Completion oldest = queue.entries.front();
  queue.entries.pop_front();
  queue.error_announced = false;
  if (oldest.holds_context) ReleaseContext(oldest.context);
  return oldest;
}

ssize_t Read(fid_cq* handle, void* entries, size_t most) {
  if (weft_sim_before_poll != nullptr) weft_sim_before_poll();
  auto& queue = static_cast<Queue&>(*handle);
  AwaitDomain(*queue.domain);
  ProcessOfThisThread() = queue.domain->process;
  World& world = TheWorld();
  world.polls[static_cast<size_t>(queue.domain->nic)].fetch_add(1, std::memory_order_relaxed);
  if (world.network.idle() && !queue.worth_reading.load(std::memory_order_relaxed)) {
    return -FI_EAGAIN;
  }
  const std::lock_guard guard(world.mutex);
  if (world.network.refusals(queue.domain->nic).polls) return -FI_EIO;
  world.network.Advance();
  ServeInbox(queue);
  ProgressConnections(queue);
  size_t count = 0;
  for (; count < most && !queue.entries.empty() && queue.entries.front().error == 0; ++count) {
    const Completion done = TakeOldest(queue);
    const fi_cq_tagged_entry entry{done.context, done.flags, done.length,
                                   nullptr,      done.data,  done.tag};
    std::memcpy(static_cast<std::byte*>(entries) + count * queue.entry_size, &entry,
                queue.entry_size);
  }
  queue.worth_reading.store(!queue.entries.empty(), std::memory_order_relaxed);
  if (count != 0 || most == 0) return static_cast<ssize_t>(count);
  queue.error_announced = !queue.entries.empty();
  return queue.error_announced ? -FI_EAVAIL : -FI_EAGAIN;
}

ssize_t ReadError(fid_cq* handle, fi_cq_err_entry* entry, uint64_t) {
  auto& queue = static_cast<Queue&>(*handle);
  if (queue.entries.empty() || queue.entries.front().error == 0) return -FI_EAGAIN;
  const Completion failed = TakeOldest(queue);
  // Field by field, as an older caller's entry is shorter than ours.
  entry->op_context = failed.context;
  entry->flags = failed.flags;
  entry->len = failed.length;
  entry->buf = nullptr;
  entry->data = failed.data;
  entry->tag = failed.tag;
  entry->olen = failed.overflow;
  entry->err = entry->prov_errno = failed.error;
  entry->err_data_size = 0;
  return 1;
}

const char* DescribeError(fid_cq*, int code, const void*, char* text, size_t size) {
  if (text == nullptr || size == 0) return "simulated error";
  std::snprintf(text, size, "simulated error %d", code);
  return text;
}

int CloseQueue(fid* handle) { return CloseUnused<Queue>(handle, "a completion queue"); }

constexpr fi_ops kQueueBase = {sizeof(fi_ops), Locked<CloseQueue>, NotSimulated, NotSimulated,
                               NotSimulated};
constexpr fi_ops_cq kQueueOperations = {
    .size = sizeof(fi_ops_cq),
    .read = Read,
    .readfrom = NotSimulated,
    .readerr = Locked<ReadError>,
    .sread = NotSimulated,
    .sreadfrom = NotSimulated,
    .signal = NotSimulated,
    .strerror = DescribeError,
};

}  // namespace

int OpenQueue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** out, void* context) {
  if (attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  auto queue = std::make_unique<Queue>();
  queue->ops = Table(kQueueOperations);
  queue->domain = UseOf(static_cast<Domain&>(*domain));
  queue->capacity = attributes->size != 0 ? attributes->size : kUsualCapacity;
  queue->entry_size = EntrySize(attributes->format);
  return HandOut(std::move(queue), {FI_CLASS_CQ, context, Table(kQueueBase)}, out);
}

void Report(Queue& queue, const Completion& completion) {
  Trace(Event::kCompletion, {static_cast<uint64_t>(completion.endpoint), completion.flags,
                             completion.length, static_cast<uint64_t>(completion.error)});
  if (Rules().bare && queue.entries.size() == queue.capacity) {
    Reject(FI_EOVERRUN, "queue overrun: a completion queue of %zu entries is full", queue.capacity);
  }
  // Send ordering fixes which receive each message matches, but not the order of completions.
  const bool overtakes = !queue.entries.empty() &&
                         (completion.flags & queue.entries.back().flags & FI_RECV) != 0 &&
                         TheWorld().dice.Chance(TheWorld().faults.delay);
  queue.entries.insert(std::prev(queue.entries.end(), overtakes ? 1 : 0), completion);
  queue.worth_reading.store(true, std::memory_order_relaxed);
}

void AwaitRead(Queue& queue, TransferId transfer) {
  queue.inbox.push_back(transfer);
  queue.worth_reading.store(true, std::memory_order_relaxed);
}

void ServeInbox(Queue& queue) {
  for (const TransferId id : queue.inbox) Proceed(TheWorld().network.at(id));
  queue.inbox.clear();
}

void Disown(Queue& queue, EndpointId endpoint) {
  ServeInbox(queue);
  ReleaseContexts(queue, endpoint);
}

void ReleaseContexts(Queue& queue, EndpointId endpoint) {
  for (Completion& entry : queue.entries) {
    if (entry.endpoint != endpoint || !entry.holds_context) continue;
    AbandonContext(entry.context);
    entry.holds_context = false;
  }
}

}  // namespace weft::sim
