#include "tests/sim/provider/atomics.h"

#include <rdma/fi_atomic.h>

#include <atomic>
#include <cstring>

#include "tests/sim/provider/objects.h"
#include "tests/sim/provider/payload.h"
#include "tests/sim/provider/post.h"

namespace weft::sim {
namespace {

bool IsOneWord(const fi_ioc* words, size_t count) {
  return count == 1 && words != nullptr && words->addr != nullptr && words->count == 1;
}

ssize_t RejectAtomic(int error, const char* problem) {
  const std::lock_guard guard(State().mutex);
  return Reject(error, "an atomic %s", problem);
}

ssize_t PostAtomic(fid_ep* endpoint, const fi_msg_atomic& message, const fi_ioc* expected,
                   const fi_ioc* old, void** old_descriptor, uint64_t flags) {
  if (!IsOneWord(message.msg_iov, message.iov_count) || message.rma_iov_count != 1 ||
      message.rma_iov->count != 1) {
    return RejectAtomic(FI_EINVAL, "needs exactly one operand and one remote word");
  }
  const bool known = expected != nullptr ? message.op == FI_CSWAP
                                         : message.op == FI_SUM || message.op == FI_ATOMIC_WRITE;
  if (!known || (message.datatype != FI_UINT32 && message.datatype != FI_UINT64)) {
    return RejectAtomic(FI_EOPNOTSUPP, "has an operation or a type that this call does not take");
  }
  const size_t width = message.datatype == FI_UINT32 ? 4 : 8;
  AtomicArgs args{.op = message.op};
  if (expected != nullptr) std::memcpy(&args.expected, expected->addr, width);
  if (old != nullptr) {
    args.old = {{static_cast<std::byte*>(old->addr), width},
                old_descriptor != nullptr ? *old_descriptor : nullptr};
  }
  const iovec operand{message.msg_iov->addr, width};
  return Post(endpoint, {.kind = FI_ATOMIC | (old != nullptr ? FI_READ : FI_WRITE),
                         .iovs = {&operand, 1},
                         .descriptors = message.desc,
                         .peer = message.addr,
                         .context = message.context,
                         .flags = flags,
                         .remote_address = message.rma_iov->addr,
                         .key = message.rma_iov->key,
                         .atomic = args});
}

ssize_t AtomicMsg(fid_ep* endpoint, const fi_msg_atomic* message, uint64_t flags) {
  return PostAtomic(endpoint, *message, nullptr, nullptr, nullptr, flags);
}

ssize_t FetchAtomicMsg(fid_ep* endpoint, const fi_msg_atomic* message, fi_ioc* old,
                       void** descriptor, size_t count, uint64_t flags) {
  if (!IsOneWord(old, count)) return RejectAtomic(FI_EINVAL, "needs exactly one result");
  return PostAtomic(endpoint, *message, nullptr, old, descriptor, flags);
}

ssize_t CompareAtomicMsg(fid_ep* endpoint, const fi_msg_atomic* message, const fi_ioc* expected,
                         void**, size_t expected_count, fi_ioc* old, void** descriptor,
                         size_t count, uint64_t flags) {
  if (!IsOneWord(old, count) || !IsOneWord(expected, expected_count)) {
    return RejectAtomic(FI_EINVAL, "needs exactly one result and one value to compare");
  }
  return PostAtomic(endpoint, *message, expected, old, descriptor, flags);
}

// The store has release ordering, so that a test may poll a word as it would a signal.
template <typename Word>
uint64_t UpdateWord(std::byte* address, const AtomicArgs& args, uint64_t operand) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(address));
  const Word old = word.load();
  if (args.op != FI_CSWAP || old == args.expected) {
    word.store(static_cast<Word>(args.op == FI_SUM ? old + operand : operand));
  }
  return old;
}

}  // namespace

void InstallAtomicCalls(fid_ep& endpoint) {
  static constexpr fi_ops_atomic kCalls = {
      sizeof(fi_ops_atomic), NotSimulated, NotSimulated,   AtomicMsg,    NotSimulated,
      NotSimulated,          NotSimulated, FetchAtomicMsg, NotSimulated, NotSimulated,
      CompareAtomicMsg,      NotSimulated, NotSimulated,   NotSimulated};
  endpoint.atomic = MutableOps(kCalls);
}

int ApplyAtomic(Transfer& transfer, const AtomicArgs& args, std::span<std::byte> word) {
  if (reinterpret_cast<uintptr_t>(word.data()) % word.size() != 0) {
    return -Reject(FI_EINVAL, "an atomic's word is not aligned to its width");
  }
  uint64_t operand = 0;
  Copy(transfer.bounce ? BufferOver(*transfer.bounce) : transfer.buffer,
       BufferOver(std::as_writable_bytes(std::span(&operand, 1))));
  uint64_t old = word.size() == 4 ? UpdateWord<uint32_t>(HostPointer(word), args, operand)
                                  : UpdateWord<uint64_t>(HostPointer(word), args, operand);
  if (Gpus() != nullptr) Gpus()->RecordWrite(transfer.target.nic, word);
  if (transfer.completion_pending) {
    Copy(BufferOver(std::as_writable_bytes(std::span(&old, 1))), BufferOver(args.old.bytes));
  }
  return 0;
}

}  // namespace weft::sim
