#include "mpi_api/btl_rdma.h"

#include <atomic>
#include <bit>
#include <utility>

namespace weft::mpi {
namespace {

using onesided::Atomic;
using onesided::Callback;
using onesided::Local;
using onesided::Outcome;
using onesided::Remote;

onesided::AccessFlags ToAccessFlags(uint32_t flags) {
  onesided::AccessFlags access_flags = 0;
  if ((flags & MCA_BTL_REG_FLAG_LOCAL_WRITE) != 0) access_flags |= onesided::kLocalWrite;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_READ) != 0) access_flags |= onesided::kRemoteRead;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_WRITE) != 0) access_flags |= onesided::kRemoteWrite;
  if ((flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC) != 0) access_flags |= onesided::kRemoteAtomic;
  return access_flags;
}

std::span<std::byte> ToByteSpan(void* first, size_t size) {
  return {static_cast<std::byte*>(first), size};
}

// osc/rdma updates a short element by swapping the whole word around it, even at a window's edge.
std::span<std::byte> AlignToWords(std::span<std::byte> bytes) {
  constexpr size_t kWord = sizeof(uint64_t);
  if (bytes.empty()) return bytes;
  const size_t misalignment = reinterpret_cast<uintptr_t>(bytes.data()) % kWord;
  return {bytes.data() - misalignment, (misalignment + bytes.size() + kWord - 1) / kWord * kWord};
}

template <typename Word>
uint64_t ApplyCpuAtomic(uint64_t address, const Atomic& atomic) {
  const std::atomic_ref word(*std::bit_cast<Word*>(address));
  Word old = word.load();
  while (!word.compare_exchange_weak(old, static_cast<Word>(atomic.AppliedTo(old)))) {
  }
  return old;
}

}  // namespace

BtlRdma::Handle* BtlRdma::Register(Endpoint*, void* base, size_t size, uint32_t flags) {
  const onesided::AccessFlags access_flags = ToAccessFlags(flags);
  std::span<std::byte> bytes = ToByteSpan(base, size);
  if ((access_flags & onesided::kRemoteAtomic) != 0) bytes = AlignToWords(bytes);
  const absl::StatusOr<onesided::Region*> region = btl_.transport().Register(bytes, access_flags);
  if (region.ok()) return std::make_unique<Handle>((*region)->rkey, *region).release();
  // ob1 then falls back to copying the message.
  if (btl_.log().IsFirstOccurrence("a registration for Open MPI")) {
    btl_.log().WarnToStderr(
        absl::StrCat("cannot register ", size, " bytes: ", region.status().message()));
  }
  return nullptr;
}

int BtlRdma::Deregister(Handle* handle) {
  const std::unique_ptr<Handle> owner(handle);
  // Fatal: the memory is about to be reused, and a peer could still write to it.
  if (const absl::Status status = btl_.transport().Deregister(handle->region); !status.ok()) {
    btl_.AbortJob(Annotate("it cannot deregister memory", status));
  }
  return OPAL_SUCCESS;
}

int BtlRdma::Put(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
                 Handle* remote_handle, size_t size, int, int, CompletionFn callback, void* context,
                 void* data) {
  const OpArgs args{AsPeer(endpoint),
                    ToByteSpan(local, size),
                    remote,
                    remote_handle,
                    {callback, context, data, local_handle}};
  const int code = Start(args, [&](Local source, Remote target, const Callback& on_complete) {
    return btl_.transport().Put(args.peer, source, target, on_complete);
  });
  if (code == OPAL_SUCCESS) puts_.Add(size);
  return code;
}

int BtlRdma::Get(Endpoint* endpoint, void* local, uint64_t remote, Handle* local_handle,
                 Handle* remote_handle, size_t size, int, int, CompletionFn callback, void* context,
                 void* data) {
  const OpArgs args{AsPeer(endpoint),
                    ToByteSpan(local, size),
                    remote,
                    remote_handle,
                    {callback, context, data, local_handle}};
  const int code = Start(args, [&](Local destination, Remote source, const Callback& on_complete) {
    return btl_.transport().Get(args.peer, destination, source, on_complete);
  });
  if (code == OPAL_SUCCESS) gets_.Add(size);
  return code;
}

int BtlRdma::AtomicOp(Endpoint* endpoint, uint64_t remote, Handle* remote_handle,
                      mca_btl_base_atomic_op_t operation, uint64_t operand, int flags, int order,
                      CompletionFn callback, void* context, void* data) {
  return AtomicFetchOp(endpoint, nullptr, remote, nullptr, remote_handle, operation, operand, flags,
                       order, callback, context, data);
}

int BtlRdma::AtomicFetchOp(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                           Handle* remote_handle, mca_btl_base_atomic_op_t operation,
                           uint64_t operand, int flags, int, CompletionFn callback, void* context,
                           void* data) {
  if (operation != MCA_BTL_ATOMIC_ADD && operation != MCA_BTL_ATOMIC_SWAP) {
    // osc/rdma requests other operations too, and would retry forever on any other error code.
    return OPAL_ERR_NOT_SUPPORTED;
  }
  const auto kind = operation == MCA_BTL_ATOMIC_ADD ? Atomic::Kind::kAdd : Atomic::Kind::kSwap;
  return StartAtomic({AsPeer(endpoint),
                      ToByteSpan(old, 0),
                      remote,
                      remote_handle,
                      {callback, context, data, local_handle}},
                     {.kind = kind, .operand = operand}, flags);
}

int BtlRdma::CompareAndSwap(Endpoint* endpoint, void* old, uint64_t remote, Handle* local_handle,
                            Handle* remote_handle, uint64_t expected, uint64_t operand, int flags,
                            int, CompletionFn callback, void* context, void* data) {
  return StartAtomic({AsPeer(endpoint),
                      ToByteSpan(old, 0),
                      remote,
                      remote_handle,
                      {callback, context, data, local_handle}},
                     {.kind = Atomic::Kind::kCompareSwap, .operand = operand, .expected = expected},
                     flags);
}

std::string BtlRdma::DescribeTraffic() const {
  return absl::StrCat(puts_.Describe("puts"), ", ", gets_.Describe("gets"), ", ",
                      atomics_.Describe("atomics"));
}

void BtlRdma::OnComplete(const Callback::Args& result) {
  BtlRdma& self = *static_cast<BtlRdma*>(result.opaque[0]);
  const Completion completion = *Freelist<Completion>::Handle::FromRaw(result.opaque[1]);
  if (self.btl_.closed()) return;
  if (!result.status.ok()) self.Fail(result.peer, result.status);
  self.Complete(completion, result.peer, result.local);
}

int BtlRdma::Start(const OpArgs& args, PostFn post) {
  // A remote handle holds only the rkey, and may be unaligned within a message.
  const absl::StatusOr<onesided::Rkey> rkey =
      onesided::Rkey::Unpack({reinterpret_cast<const std::byte*>(args.remote_handle),
                              args.remote_handle != nullptr ? sizeof(onesided::Rkey) : 0});
  if (!rkey.ok()) Fail(args.peer, rkey.status());
  auto completion = completions_.Allocate(args.completion);
  if (!completion) btl_.AbortJob(completions_.growth_failure());
  const Callback on_complete{OnComplete, {this, std::move(completion).IntoRaw()}};
  const Handle* local_handle = args.completion.local_handle;
  const Local local{args.local, local_handle != nullptr ? local_handle->region : nullptr};

  const absl::StatusOr<Outcome> outcome = post(local, {*rkey, args.remote}, on_complete);
  if (!outcome.ok()) Fail(args.peer, outcome.status());
  if (*outcome == Outcome::kQueued) return OPAL_SUCCESS;
  completion = Freelist<Completion>::Handle::FromRaw(on_complete.opaque[1]);
  if (*outcome == Outcome::kBusy) return OPAL_ERR_OUT_OF_RESOURCE;
  // A zero-length operation is done at once. osc/rdma would take the code for that as a failure.
  Complete(*completion, args.peer, local.bytes.data());
  return OPAL_SUCCESS;
}

int BtlRdma::StartAtomic(OpArgs args, Atomic atomic, int flags) {
  atomic.width = (flags & MCA_BTL_ATOMIC_FLAG_32BIT) != 0 ? 4 : 8;
  if ((flags & MCA_BTL_ATOMIC_FLAG_FLOAT) != 0 || args.remote % atomic.width != 0) {
    return OPAL_ERR_NOT_SUPPORTED;
  }
  if (args.local.data() != nullptr) args.local = {args.local.data(), atomic.width};
  if (args.remote_handle == nullptr) return ApplyLocalAtomic(args, atomic);
  const int code = Start(args, [&](Local old, Remote word, const Callback& on_complete) {
    return btl_.transport().PostAtomic(args.peer, word, atomic, old, on_complete);
  });
  if (code != OPAL_SUCCESS) return code;
  // Send now: osc/rdma releases locks with atomics, and returns to the application without polling.
  btl_.transport().SendPending();
  atomics_.Add(atomic.width);
  return code;
}

// If a window lies within one host, Open MPI 4.1.4 asks for a compare-and-swap even on memory that
// this process has mapped. It then passes no rkey, and the address is local.
int BtlRdma::ApplyLocalAtomic(const OpArgs& args, const Atomic& atomic) {
  if (!btl_.transport().atomics_coherent_with_cpu()) {
    Fail(args.peer, absl::UnimplementedError(
                        "this Open MPI mixes the CPU's atomics with the NIC's in a window within "
                        "one host; use 4.1.8, or --mca osc pt2pt"));
  }
  const uint64_t old = atomic.width == 4 ? ApplyCpuAtomic<uint32_t>(args.remote, atomic)
                                         : ApplyCpuAtomic<uint64_t>(args.remote, atomic);
  WriteBytes(BytesOf(old).first(args.local.size()), args.local.data());
  Complete(args.completion, args.peer, args.local.data());
  return OPAL_SUCCESS;
}

void BtlRdma::Complete(const Completion& completion, onesided::Peer& peer, std::byte* local) const {
  if (completion.callback == nullptr) return;
  completion.callback(btl_.module(), AsEndpoint(peer), local, completion.local_handle,
                      completion.context, completion.data, OPAL_SUCCESS);
}

void BtlRdma::Fail(const onesided::Peer& peer, const absl::Status& cause) {
  btl_.AbortJob(
      Annotate(absl::StrCat("it cannot access the memory of ", procs_.NameOf(peer)), cause));
}

}  // namespace weft::mpi
